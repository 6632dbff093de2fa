/* The problem of a transpose. Start from all zeros. */
#ifndef TILEWRIGHT_TRANSPOSE_H
#define TILEWRIGHT_TRANSPOSE_H

#include "tilewright.h"

/* Arrays have an entry for each axis, and then zeros. The result's axis i is the input's axis perm[i]. */
typedef struct {
  int64_t dtype;
  int64_t shape[TW_MAX_RANK], perm[TW_MAX_RANK];
} tw_transpose_problem;

#endif
