/* How generated code describes its launches to the runtime. Programs do not include this.
 *
 * A folder may still hold code that an older Tilewright generated, so a struct only grows at its end.
 */
#ifndef TILEWRIGHT_PLAN_H
#define TILEWRIGHT_PLAN_H

#include "tilewright.h"

#define TW_MAX_PARAMETER_BYTES 4096

/* A slot holds one buffer's address. These are the fields of tw_buffers, and other operands follow them. */
enum { TW_NO_SLOT = -1, TW_SLOT_INPUT, TW_SLOT_OUTPUT, TW_SLOT_INDICES, TW_SLOT_WORKSPACE, TW_SLOTS };

/* A compiled kernel. `handle` is set at its first launch. */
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

/* One field of an op's struct of operands. It has no slot if the problem lacks it. */
typedef struct {
  int slot;
  size_t bytes;
  int is_written;
} tw_operand;

/* The launches of one problem. `operands` has the op's inputs, then its outputs, then the workspace. */
typedef struct {
  tw_sizes sizes;
  const tw_launch *launches;
  int launch_count;
  const tw_operand *operands;
} tw_plan;

/* Memory for a plan that is made at run time. */
typedef struct {
  tw_plan plan;
  tw_launch launch;
  tw_pointer pointers[TW_SLOTS];
  unsigned char parameters[TW_MAX_PARAMETER_BYTES];
  tw_operand operands[TW_SLOTS];
} tw_room;

/* Whether each 8-byte field of a problem equals that of `wanted` or that of `also`. */
int tw_matches(const void *problem, const void *wanted, const void *also, size_t bytes);

/* A null plan is an unsupported problem. */
tw_status tw_plan_sizes(const tw_plan *plan, tw_sizes *sizes);
tw_status tw_plan_run(const tw_plan *plan, const tw_buffers *buffers, void *stream);

/* `pointers` has one for each of the plan's `count` operands. */
tw_status tw_plan_run_operands(const tw_plan *plan, const void *const *pointers, int count, void *stream);

#endif
