/* Stands in for libcuda.so.1, with NVIDIA's own prototypes. It prints launches, and runs none.
 *
 * The main thread starts with a current context, and other threads with none. Variables steer it:
 * MOCK_CUDA_VERSION is the driver's, and it refuses binaries if that is below MOCK_CUDA_NEEDED.
 * MOCK_CUDA_MEMORY is "pool" for memory with no context, or "host" for memory that CUDA does not know.
 */
#define _GNU_SOURCE
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  const unsigned char *cubin;
  char name[128];
  int shared_limit;
} Kernel;

enum { MAINS = 0xA, STREAMS = 0xB, BUFFERS = 0xC, PRIMARY = 0xD0, BUFFERS_GPU = 1 }; /* contexts, and a device */

static _Thread_local CUcontext stack[8];
static _Thread_local int depth;
int mock_primary_references;
CUcontext mock_launch_context;

static CUcontext current(void) { return depth ? stack[depth - 1] : gettid() == getpid() ? (CUcontext)MAINS : NULL; }
static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int memory_is(const char *kind) { return !strcmp(getenv("MOCK_CUDA_MEMORY") ?: "", kind); }

CUresult cuDriverGetVersion(int *version) {
  *version = setting("MOCK_CUDA_VERSION", 13000);
  return CUDA_SUCCESS;
}

static CUresult load(void *handle, const void *cubin) {
  if (setting("MOCK_CUDA_VERSION", 13000) < setting("MOCK_CUDA_NEEDED", 0)) return CUDA_ERROR_INVALID_IMAGE;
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
  return current() ? setting("MOCK_CUDA_ERROR", CUDA_SUCCESS) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ((Kernel *)function)->shared_limit = value;
  return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra) {
  const Kernel *kernel = (Kernel *)function;
  if (!(mock_launch_context = current())) return CUDA_ERROR_INVALID_CONTEXT;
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

CUresult cuGetErrorString(CUresult error, const char **text) { return *text = NULL, CUDA_ERROR_INVALID_VALUE; }
CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current(), CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return stack[0] = context, depth = 1, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return stack[depth++] = context, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { return *context = stack[--depth], CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return mock_primary_references--, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = (CUcontext)(size_t)(PRIMARY + device);
  mock_primary_references++;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  *flags = 0, *active = mock_primary_references > 0;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  const int is_default = !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  *context = is_default ? current() : (CUcontext)STREAMS;
  return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (!address || memory_is("host")) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) *(CUcontext *)value = memory_is("pool") ? NULL : (CUcontext)BUFFERS;
  else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *(int *)value = BUFFERS_GPU;
  else return CUDA_ERROR_INVALID_VALUE;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *at, size_t bytes) { return !(*at = (CUdeviceptr)malloc(bytes)); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return !memcpy((void *)to, from, bytes); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return !memcpy(to, (void *)from, bytes); }
