/* How generated code describes its launches to the runtime. Programs do not include this. */
#ifndef TILEWRIGHT_PLAN_H
#define TILEWRIGHT_PLAN_H

#include "tilewright.h"

#define TW_MOST_PARAMETER_BYTES 4096

enum { TW_SLOT_INPUT, TW_SLOT_OUTPUT, TW_SLOT_INDICES, TW_SLOT_WORKSPACE, TW_SLOTS };

/* `handle` is set at the first launch. */
typedef struct {
  const void *cubin;
  const char *name;
  unsigned threads, shared_bytes;
  void *handle;
} tw_kernel;

/* The address of a slot's byte `start` goes into the parameters at `offset`. */
typedef struct {
  size_t offset;
  int slot;
  size_t start;
} tw_pointer;

typedef struct {
  tw_kernel *kernel;
  unsigned programs;
  const void *parameters;
  size_t parameter_bytes;
  const tw_pointer *pointers;
  int pointer_count;
} tw_launch;

typedef struct {
  tw_sizes sizes;
  const tw_launch *launches;
  int launch_count;
} tw_plan;

/* Memory for a plan that is made at run time. */
typedef struct {
  tw_plan plan;
  tw_launch launch;
  tw_pointer pointers[TW_SLOTS];
  unsigned char parameters[TW_MOST_PARAMETER_BYTES];
} tw_room;

/* Whether each 8-byte field of a problem equals that of `wanted` or that of `also`. */
int tw_matches(const void *problem, const void *wanted, const void *also, size_t bytes);

/* A null plan is an unsupported problem. */
tw_status tw_plan_sizes(const tw_plan *plan, tw_sizes *sizes);
tw_status tw_plan_run(const tw_plan *plan, const tw_buffers *buffers, void *stream);

#endif
