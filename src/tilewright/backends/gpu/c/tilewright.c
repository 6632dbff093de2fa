/* Launches plans through NVIDIA's driver. It is loaded at run time, so building needs no CUDA toolkit. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "tilewright_plan.h"

enum { NO_BINARY_FOR_GPU = 209, MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, DEFAULT_SHARED_LIMIT = 48 << 10 };

static struct {
  int (*load)(void **, const void *, void *, void **, unsigned, void *, void **, unsigned);
  int (*get_kernel)(void **, void *, const char *);
  int (*get_function)(void **, void *);
  int (*set_attribute)(void *, int, int);
  int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                void **, void **);
  int found;
} driver;

static pthread_once_t driver_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int last_driver_error;

static int find(void *library, const char *name, void *function) {
  void *symbol = dlsym(library, name);
  memcpy(function, &symbol, sizeof symbol);
  return symbol != NULL;
}

static void open_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  driver.found = library && find(library, "cuLibraryLoadData", &driver.load) &&
                 find(library, "cuLibraryGetKernel", &driver.get_kernel) &&
                 find(library, "cuKernelGetFunction", &driver.get_function) &&
                 find(library, "cuFuncSetAttribute", &driver.set_attribute) &&
                 find(library, "cuLaunchKernel", &driver.launch);
}

/* A library belongs to no context, so one load serves every GPU and outlives a reset. */
static int current_function(tw_kernel *kernel, void **function) {
  void *library = NULL, *handle;
  int error = 0;
  pthread_mutex_lock(&loading);
  handle = kernel->handle;
  if (!handle && !(error = driver.load(&library, kernel->cubin, NULL, NULL, 0, NULL, NULL, 0)) &&
      !(error = driver.get_kernel(&handle, library, kernel->name)))
    kernel->handle = handle;
  pthread_mutex_unlock(&loading);
  if (!error) error = driver.get_function(function, handle);
  if (!error && kernel->shared_bytes > DEFAULT_SHARED_LIMIT)
    error = driver.set_attribute(*function, MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)kernel->shared_bytes);
  return error;
}

static int enqueue(const tw_launch *launch, const uint64_t *addresses, void *stream) {
  _Alignas(8) unsigned char parameters[TW_MOST_PARAMETER_BYTES];
  size_t size = launch->parameter_bytes;
  void *function = NULL, *extra[] = {(void *)1, parameters, (void *)2, &size, NULL}; /* CU_LAUNCH_PARAM_* */
  int error = current_function(launch->kernel, &function);
  if (error) return error;
  memcpy(parameters, launch->parameters, size);
  for (const tw_pointer *each = launch->pointers; each < launch->pointers + launch->pointer_count; each++) {
    uint64_t address = addresses[each->slot] + each->start;
    memcpy(parameters + each->offset, &address, sizeof address);
  }
  return driver.launch(function, launch->programs, 1, 1, launch->kernel->threads, 1, 1,
                       launch->kernel->shared_bytes, stream, NULL, extra);
}

static int are_usable(const uint64_t *addresses, const tw_sizes *needed) {
  const size_t sizes[] = {needed->input, needed->output, needed->indices, needed->workspace};
  for (int a = 0; a < TW_SLOTS; a++) {
    if (sizes[a] && (!addresses[a] || addresses[a] % 16)) return 0;
    for (int b = 0; b < a; b++)
      if (sizes[a] && sizes[b] && addresses[a] < addresses[b] + sizes[b] &&
          addresses[b] < addresses[a] + sizes[a])
        return 0;
  }
  return 1;
}

tw_status tw_plan_run(const tw_plan *plan, const tw_buffers *buffers, void *stream) {
  if (!plan) return TW_UNSUPPORTED;
  if (!buffers) return TW_BAD_BUFFER;
  const uint64_t addresses[] = {(uintptr_t)buffers->input, (uintptr_t)buffers->output,
                                (uintptr_t)buffers->indices, (uintptr_t)buffers->workspace};
  if (!are_usable(addresses, &plan->sizes)) return TW_BAD_BUFFER;
  pthread_once(&driver_once, open_driver);
  if (!driver.found) return TW_NO_DRIVER;
  for (int number = 0; number < plan->launch_count; number++) {
    int error = enqueue(&plan->launches[number], addresses, stream);
    if (error) {
      last_driver_error = error;
      return error == NO_BINARY_FOR_GPU ? TW_WRONG_GPU : TW_DRIVER_ERROR;
    }
  }
  return TW_OK;
}

tw_status tw_plan_sizes(const tw_plan *plan, tw_sizes *sizes) {
  if (plan && sizes) *sizes = plan->sizes;
  return plan ? TW_OK : TW_UNSUPPORTED;
}

int tw_matches(const void *problem, const void *wanted, const void *also, size_t bytes) {
  for (size_t at = 0; at < bytes; at += 8) {
    const char *field = (const char *)problem + at;
    if (memcmp(field, (const char *)wanted + at, 8) && memcmp(field, (const char *)also + at, 8)) return 0;
  }
  return 1;
}

const char *tw_status_text(tw_status status) {
  switch (status) {
    case TW_OK: return "success";
    case TW_UNSUPPORTED: return "the instance does not support this problem; its header lists those it does";
    case TW_BAD_BUFFER: return "a buffer is null, is not aligned to 16 bytes, or overlaps another";
    case TW_NO_DRIVER: return "no NVIDIA driver for CUDA 12 or newer was found";
    case TW_WRONG_GPU: return "the kernel was built for another GPU architecture";
    case TW_DRIVER_ERROR: return "the CUDA driver reported an error; see tw_last_driver_error";
  }
  return "unknown status";
}

int tw_last_driver_error(void) { return last_driver_error; }
