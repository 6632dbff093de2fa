/* The problem of a reduction. Start from all zeros. */
#ifndef TILEWRIGHT_REDUCE_H
#define TILEWRIGHT_REDUCE_H

#include "tilewright.h"

/* TW_ARGMAX and TW_ARGMIN write int32 positions, or int64 ones past 2^31 - 1 elements.
 * They go to the operand `indices`, which in a tw_buffers is `output`. */
typedef struct {
  int64_t dtype, op;
  int64_t shape[TW_MAX_RANK];   /* an extent for each axis, and then zeros */
  int64_t reduced[TW_MAX_RANK]; /* 1 for each axis that is reduced */
  int64_t result_dtype;         /* 0: that of a plain tw.reduce */
} tw_reduce_problem;

#endif
