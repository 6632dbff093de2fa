/* The problems of pooling, its gradient and unpooling. Start from all zeros, which are the defaults. */
#ifndef TILEWRIGHT_POOL_H
#define TILEWRIGHT_POOL_H

#include "tilewright.h"

enum { TW_CHANNELS_FIRST, TW_CHANNELS_LAST };
enum { TW_NO_INDICES, TW_PLANE_INDICES, TW_FLAT_INDICES, TW_WINDOW_INDICES };

/* Arrays have an entry for each spatial axis, and then zeros. A gradient takes its pooling's problem. */
typedef struct {
  int64_t dtype, op, layout, batch, channels;
  int64_t spatial[3], window[3];
  int64_t stride[3];   /* 0: the window */
  int64_t dilation[3]; /* 0: 1 */
  int64_t pad_left[3], pad_right[3];
  int64_t ceil_mode;
  int64_t exclude_pad;    /* 1: an average does not count padding */
  int64_t divisor;        /* 0: an average counts its taps */
  int64_t skip_nan;       /* 1: max and min ignore NaNs */
  int64_t indices;        /* TW_*_INDICES */
  int64_t index_dtype;    /* 0: TW_INT32 */
  int64_t output_size[3]; /* adaptive windows, in place of window, stride, dilation and padding */
  double p;               /* of TW_LP */
} tw_pool_problem;

/* Its indices are int64. */
typedef struct {
  int64_t dtype, layout, batch, channels;
  int64_t spatial[TW_MAX_RANK], output_size[TW_MAX_RANK];
  int64_t indices; /* TW_PLANE_INDICES or TW_FLAT_INDICES */
} tw_unpool_problem;

#endif
