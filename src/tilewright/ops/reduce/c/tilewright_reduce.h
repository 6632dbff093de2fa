/* The problem of a reduction. Start from all zeros. */
#ifndef TILEWRIGHT_REDUCE_H
#define TILEWRIGHT_REDUCE_H

#include "tilewright.h"

/* Further ops. TW_VAR and TW_STD divide by the count, and their SAMPLE forms by one less.
 * TW_MEAN is only for TW_WITH. It is TW_AVG, but gives fp64 for integers and writes the operand `mean`. */
enum { TW_VAR = TW_ARGMIN + 1, TW_STD, TW_SAMPLE_VAR, TW_SAMPLE_STD, TW_ANY, TW_ALL, TW_MEAN };

/* Several ops from one read: `.op = TW_WITH(TW_MIN) | TW_WITH(TW_MAX)`. Each writes the operand of its name,
 * so they need a tw_reduce_operands and not a tw_buffers. Their `result_dtype` is 0. */
#define TW_WITH(op) ((int64_t)256 << (op))

/* TW_ARGMAX and TW_ARGMIN write int32 positions, or int64 ones past 2^31 - 1 elements.
 * They go to the operand `indices`, which in a tw_buffers is `output`. */
typedef struct {
  int64_t dtype, op;
  int64_t shape[TW_MAX_RANK];   /* an extent for each axis, and then zeros */
  int64_t reduced[TW_MAX_RANK]; /* 1 for each axis that is reduced */
  int64_t result_dtype;         /* 0: that of a plain tw.reduce */
} tw_reduce_problem;

#endif
