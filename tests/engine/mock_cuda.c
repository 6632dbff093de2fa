/* Stands in for libcuda.so.1, with NVIDIA's own prototypes. It prints launches, and runs none. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const unsigned char *cubin;
  char name[128];
  int shared_limit;
} Kernel;

static CUresult load(void *handle, const void *cubin) {
  Kernel *kernel = calloc(1, sizeof *kernel);
  *kernel = (Kernel){cubin, "", 48 << 10};
  memcpy(handle, &kernel, sizeof kernel);
  return memcmp(cubin, "\177ELF", 4) ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

static CUresult find(void *handle, void *loaded, const char *name) {
  strcpy(((Kernel *)loaded)->name, name);
  memcpy(handle, &loaded, sizeof loaded);
  return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *a, void **b, unsigned options,
                           CUlibraryOption *c, void **d, unsigned more_options) {
  return options || more_options ? CUDA_ERROR_INVALID_VALUE : load(library, code);
}
CUresult cuModuleLoadData(CUmodule *module, const void *image) { return load(module, image); }
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary from, const char *name) { return find(kernel, from, name); }
CUresult cuModuleGetFunction(CUfunction *f, CUmodule from, const char *name) { return find(f, from, name); }

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  *function = (CUfunction)kernel;
  return getenv("MOCK_CUDA_ERROR") ? atoi(getenv("MOCK_CUDA_ERROR")) : CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ((Kernel *)function)->shared_limit = value;
  return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra) {
  const Kernel *kernel = (Kernel *)function;
  if (parameters || extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER || extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE ||
      extra[4] != CU_LAUNCH_PARAM_END || gy * gz * by * bz != 1 || (int)shared > kernel->shared_limit)
    return CUDA_ERROR_INVALID_VALUE;
  unsigned sum = 0;
  for (int at = 0; at < 2048; at++) sum += kernel->cubin[at];
  printf("launch %s %u %u %u %u %p ", kernel->name, sum, gx, bx, shared, (void *)stream);
  for (size_t at = 0; at < *(size_t *)extra[3]; at++) printf("%02x", ((unsigned char *)extra[1])[at]);
  printf("\n");
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **parameters, void **extra) {
  return cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                        c->sharedMemBytes, c->hStream, parameters, extra);
}

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { return CUDA_SUCCESS; }
CUresult cuMemAlloc(CUdeviceptr *at, size_t bytes) { return !(*at = (CUdeviceptr)malloc(bytes)); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return !memcpy((void *)to, from, bytes); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return !memcpy(to, (void *)from, bytes); }
