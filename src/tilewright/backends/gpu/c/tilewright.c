/* Launches plans through NVIDIA's driver. It is loaded at run time, so building needs no CUDA toolkit. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "tilewright_plan.h"

enum { NO_BINARY_FOR_GPU = 209, MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, DEFAULT_SHARED_LIMIT = 48 << 10 };
enum { POINTER_CONTEXT = 1, POINTER_DEVICE_ORDINAL = 9 }; /* CUpointer_attribute */
enum { MIN_CUDA = 12, MAX_CUDA = 31 };                    /* major versions; 12 brought cuLibraryLoadData */

static struct {
  int (*load)(void **, const void *, void *, void **, unsigned, void *, void **, unsigned);
  int (*get_kernel)(void **, void *, const char *);
  int (*get_function)(void **, void *);
  int (*set_attribute)(void *, int, int);
  int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                void **, void **);
  int (*get_version)(int *);
  int (*current_context)(void **);
  int (*stream_context)(void *, void **);
  int (*pointer_attribute)(void *, int, uint64_t);
  int (*get_device)(int *, int);
  int (*primary_state)(int, unsigned *, int *);
  int (*retain_primary)(void **, int);
  int (*release_primary)(int);
  int (*push_context)(void *);
  int (*pop_context)(void **);
  int found, version; /* the version is 1000 * major + 10 * minor, or 0 with no driver */
} driver;

static pthread_once_t driver_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int last_driver_error;
static _Thread_local const char *no_driver_text;

static int find(void *library, const char *name, void *function) {
  void *symbol = dlsym(library, name);
  memcpy(function, &symbol, sizeof symbol);
  return symbol != NULL;
}

static void open_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library || !find(library, "cuDriverGetVersion", &driver.get_version)) return;
  if (driver.get_version(&driver.version)) driver.version = 0;
  driver.found = find(library, "cuLibraryLoadData", &driver.load) &&
                 find(library, "cuLibraryGetKernel", &driver.get_kernel) &&
                 find(library, "cuKernelGetFunction", &driver.get_function) &&
                 find(library, "cuFuncSetAttribute", &driver.set_attribute) &&
                 find(library, "cuLaunchKernel", &driver.launch) &&
                 find(library, "cuCtxGetCurrent", &driver.current_context) &&
                 find(library, "cuStreamGetCtx", &driver.stream_context) &&
                 find(library, "cuPointerGetAttribute", &driver.pointer_attribute) &&
                 find(library, "cuDeviceGet", &driver.get_device) &&
                 find(library, "cuDevicePrimaryCtxGetState", &driver.primary_state) &&
                 find(library, "cuDevicePrimaryCtxRetain", &driver.retain_primary) &&
                 find(library, "cuDevicePrimaryCtxRelease_v2", &driver.release_primary) &&
                 find(library, "cuCtxPushCurrent_v2", &driver.push_context) &&
                 find(library, "cuCtxPopCurrent_v2", &driver.pop_context);
}

/* The major CUDA version whose driver loads a binary. Since CUDA 13 the assembler names itself in a note. */
static int needed_cuda(const tw_kernel *kernel) {
  static const char note[] = "Cuda compilation tools, release ";
  const char *cubin = kernel->cubin;
  uint64_t end;
  memcpy(&end, cubin + 40, sizeof end); /* ELF's e_shoff: the sections lie before their table */
  for (size_t at = 0; at + sizeof note + 1 < end; at++) {
    if (memcmp(cubin + at, note, sizeof note - 1)) continue;
    const char *digits = cubin + at + sizeof note - 1;
    const int major = 10 * (digits[0] - '0') + digits[1] - '0';
    if (MIN_CUDA <= major && major <= MAX_CUDA) return major;
  }
  return MIN_CUDA;
}

/* Each version has its own text, written once, so that a pointer to it stays good. */
static tw_status no_driver_for(int cuda) {
  static char texts[MAX_CUDA + 1][128];
  char *text = texts[cuda];
  pthread_mutex_lock(&loading);
  if (!*text && driver.version)
    snprintf(text, sizeof *texts,
             "the kernel needs an NVIDIA driver for CUDA %d or newer, and this one is for CUDA %d.%d", cuda,
             driver.version / 1000, driver.version % 1000 / 10);
  else if (!*text)
    snprintf(text, sizeof *texts, "no NVIDIA driver for CUDA %d or newer was found", cuda);
  pthread_mutex_unlock(&loading);
  no_driver_text = text;
  return TW_NO_DRIVER;
}

/* What a call must undo to leave its thread as it was. */
typedef struct {
  int pushed, retained, device;
} borrowed_context;

/* Memory from a pool or from cuMemMap has no context, so its GPU's primary one serves. */
static int context_of_buffer(uint64_t address, void **context, borrowed_context *borrowed) {
  int ordinal, was_active, error;
  unsigned flags;
  if (!driver.pointer_attribute(context, POINTER_CONTEXT, address) && *context) return 0;
  if ((error = driver.pointer_attribute(&ordinal, POINTER_DEVICE_ORDINAL, address)) ||
      (error = driver.get_device(&borrowed->device, ordinal)) ||
      (error = driver.primary_state(borrowed->device, &flags, &was_active)) ||
      (error = driver.retain_primary(context, borrowed->device)))
    return error;
  borrowed->retained = was_active; /* releasing the only reference would destroy the queued work */
  return 0;
}

/* A thread that has made no CUDA call has no context. It borrows the stream's, or else the buffer's. */
static int borrow_context(void *stream, uint64_t address, borrowed_context *borrowed) {
  void *context = NULL;
  int error = driver.current_context(&context);
  if (error || context) return error;
  /* The default streams belong to no context, so asking for theirs fails. */
  if (driver.stream_context(stream, &context) || !context) error = context_of_buffer(address, &context, borrowed);
  if (!error) error = driver.push_context(context);
  borrowed->pushed = !error;
  return error;
}

static void return_context(const borrowed_context *borrowed) {
  void *context;
  if (borrowed->pushed) driver.pop_context(&context);
  if (borrowed->retained) driver.release_primary(borrowed->device);
}

static tw_status status_of(int error) {
  if (!error) return TW_OK;
  last_driver_error = error;
  return error == NO_BINARY_FOR_GPU ? TW_WRONG_GPU : TW_DRIVER_ERROR;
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

static tw_status enqueue(const tw_launch *launch, const uint64_t *addresses, void *stream) {
  _Alignas(8) unsigned char parameters[TW_MAX_PARAMETER_BYTES];
  size_t size = launch->parameter_bytes;
  void *function = NULL, *extra[] = {(void *)1, parameters, (void *)2, &size, NULL}; /* CU_LAUNCH_PARAM_* */
  int error = current_function(launch->kernel, &function);
  if (error) {
    const int cuda = needed_cuda(launch->kernel);
    const tw_status status = status_of(error);
    return driver.version / 1000 < cuda ? no_driver_for(cuda) : status;
  }
  memcpy(parameters, launch->parameters, size);
  for (const tw_pointer *each = launch->pointers; each < launch->pointers + launch->pointer_count; each++) {
    uint64_t address = addresses[each->slot] + each->start;
    memcpy(parameters + each->offset, &address, sizeof address);
  }
  return status_of(driver.launch(function, launch->programs, 1, 1, launch->kernel->threads, 1, 1,
                                 launch->kernel->shared_bytes, stream, NULL, extra));
}

/* Whether every needed buffer is aligned, and none that is written overlaps another. */
static int are_usable(const uint64_t *addresses, const tw_operand *operands, int count) {
  for (const tw_operand *a = operands; a < operands + count; a++) {
    if (!a->bytes) continue;
    const uint64_t start = addresses[a->slot];
    if (!start || start % 16) return 0;
    for (const tw_operand *b = operands; b < a; b++) {
      if (!b->bytes || !(a->is_written || b->is_written)) continue;
      if (start < addresses[b->slot] + b->bytes && addresses[b->slot] < start + a->bytes) return 0;
    }
  }
  return 1;
}

/* `addresses` has one for each slot. `output` is that of a buffer whose context a thread may borrow. */
static tw_status run(const tw_plan *plan, const uint64_t *addresses, uint64_t output, void *stream) {
  pthread_once(&driver_once, open_driver);
  if (!driver.found) return no_driver_for(plan->launch_count ? needed_cuda(plan->launches->kernel) : MIN_CUDA);
  borrowed_context borrowed = {0, 0, 0};
  tw_status status = status_of(borrow_context(stream, output, &borrowed));
  for (int number = 0; status == TW_OK && number < plan->launch_count; number++)
    status = enqueue(&plan->launches[number], addresses, stream);
  return_context(&borrowed);
  return status;
}

tw_status tw_plan_run_operands(const tw_plan *plan, const void *const *pointers, int count, void *stream) {
  uint64_t addresses[TW_SLOTS + count], output = 0;
  memset(addresses, 0, sizeof addresses);
  for (int at = 0; at < count; at++) {
    const tw_operand *operand = &plan->operands[at];
    if (operand->slot == TW_NO_SLOT) continue;
    addresses[operand->slot] = (uintptr_t)pointers[at];
    if (!output && operand->is_written && operand->bytes) output = (uintptr_t)pointers[at];
  }
  if (!are_usable(addresses, plan->operands, count)) return TW_BAD_BUFFER;
  return run(plan, addresses, output, stream);
}

/* Whether a tw_buffers has a field for every buffer that the plan uses. */
static int fits_buffers(const tw_plan *plan) {
  for (const tw_launch *launch = plan->launches; launch < plan->launches + plan->launch_count; launch++)
    for (int at = 0; at < launch->pointer_count; at++)
      if (launch->pointers[at].slot >= TW_SLOTS) return 0;
  return 1;
}

tw_status tw_plan_run(const tw_plan *plan, const tw_buffers *buffers, void *stream) {
  if (!plan) return TW_UNSUPPORTED;
  if (!buffers || !fits_buffers(plan)) return TW_BAD_BUFFER;
  const uint64_t addresses[] = {(uintptr_t)buffers->input, (uintptr_t)buffers->output,
                                (uintptr_t)buffers->indices, (uintptr_t)buffers->workspace};
  /* All count as written, since no two fields of a tw_buffers may overlap. */
  const tw_operand fields[] = {{TW_SLOT_INPUT, plan->sizes.input, 1},
                               {TW_SLOT_OUTPUT, plan->sizes.output, 1},
                               {TW_SLOT_INDICES, plan->sizes.indices, 1},
                               {TW_SLOT_WORKSPACE, plan->sizes.workspace, 1}};
  if (!are_usable(addresses, fields, TW_SLOTS)) return TW_BAD_BUFFER;
  return run(plan, addresses, addresses[TW_SLOT_OUTPUT], stream);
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
    case TW_NO_DRIVER: return no_driver_text ? no_driver_text : "no NVIDIA driver that is new enough was found";
    case TW_WRONG_GPU: return "the kernel was built for another GPU architecture";
    case TW_DRIVER_ERROR: return "the CUDA driver reported an error; see tw_last_driver_error";
  }
  return "unknown status";
}

int tw_last_driver_error(void) { return last_driver_error; }
