/* What every Tilewright kernel's C interface shares. */
#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TW_FORMAT_VERSION 1
#define TW_MAX_RANK 64

typedef enum {
  TW_OK = 0,
  TW_UNSUPPORTED = 1, /* the instance cannot run this problem, or it is no valid problem */
  TW_BAD_BUFFER = 2,  /* a needed pointer is null or not aligned to 16 bytes, or two buffers overlap */
  TW_NO_DRIVER = 3,   /* there is no NVIDIA driver, or it is older than the instance's header asks */
  TW_WRONG_GPU = 4,   /* the kernel was built for another architecture */
  TW_DRIVER_ERROR = 5 /* see tw_last_driver_error */
} tw_status;

enum {
  TW_FP64 = 1, TW_FP32, TW_FP16, TW_BF16, TW_FP8_E4M3, TW_FP8_E5M2, TW_FP8_E4M3FNUZ, TW_FP8_E5M2FNUZ,
  TW_INT64, TW_INT32, TW_INT16, TW_INT8, TW_UINT8, TW_INT4, TW_BOOL,
  TW_UINT16, TW_UINT32, TW_UINT64
};

enum {
  TW_MAX = 1, TW_MIN, TW_AVG, TW_LP, TW_SUM, TW_PROD, TW_ABSMAX, TW_NORM1, TW_NORM2, TW_SUM_SQUARE,
  TW_LOGSUMEXP, TW_ARGMAX, TW_ARGMIN
};

/* Dense arrays in device memory. One whose size is 0 may be null. A workspace need not be cleared. */
typedef struct {
  const void *input;
  void *output;
  void *indices; /* written by pooling; read by its gradient and by unpooling */
  void *workspace;
} tw_buffers;

/* In bytes. */
typedef struct {
  size_t input, output, indices, workspace;
} tw_sizes;

/* The text is never freed. For TW_NO_DRIVER it names the version that this thread's latest call needed. */
const char *tw_status_text(tw_status status);

/* The CUresult behind this thread's latest TW_DRIVER_ERROR. */
int tw_last_driver_error(void);

#ifdef __cplusplus
}
#endif
#endif
