/* Plans any geometry for one binary of a CK tile. It mirrors CkTile.lower, and a test compares the two. */
#include <string.h>

#include "tilewright_plan.h"
#include "tilewright_pool.h"

typedef struct {
  int64_t size, out, left, right, window, stride, dilation;
} tile_axis;

enum { TILE_N, TILE_C, TILE_D, TILE_H, TILE_W, TILE_AXES };

static void tile_put(tw_room *room, int64_t value, size_t bytes) {
  size_t at = (room->launch.parameter_bytes + bytes - 1) / bytes * bytes;
  memcpy(room->parameters + at, &value, bytes); /* every CUDA host is little-endian */
  room->launch.parameter_bytes = at + bytes;
}

static void tile_put_divider(tw_room *room, int64_t value) {
  int shift = 0;
  while ((int64_t)1 << shift < value) shift++;
  tile_put(room, value, 8);
  tile_put(room, ((int64_t)1 << (31 + shift)) / value + 1, 4);
  tile_put(room, shift, 4);
}

static int tile_within(int64_t value, int64_t lowest) { return lowest <= value && value <= INT32_MAX; }

static int tile_read_axis(const tw_pool_problem *p, int at, tile_axis *axis) {
  tile_axis a = {p->spatial[at], 0, p->pad_left[at], p->pad_right[at], p->window[at],
                 p->stride[at] ? p->stride[at] : p->window[at], p->dilation[at] ? p->dilation[at] : 1};
  if (!(tile_within(a.size, 1) && tile_within(a.left, 0) && tile_within(a.right, 0) &&
        tile_within(a.window, 1) && tile_within(a.stride, 1) && tile_within(a.dilation, 1)))
    return 0;
  int64_t span = (a.window - 1) * a.dilation + 1;
  int64_t slack = a.size + a.left + a.right - span + (p->ceil_mode ? a.stride - 1 : 0);
  a.out = slack < 0 ? 0 : slack / a.stride + 1;
  if (p->ceil_mode && (a.out - 1) * a.stride >= a.size + a.left) a.out--;
  *axis = a;
  return span <= INT32_MAX && tile_within(a.out, 1);
}

/* Fills in a dense array's strides. Returns its element count, or 0 past 2^48. */
static int64_t tile_dense(const int64_t *extents, int channels_last, int64_t *steps) {
  static const int orders[2][TILE_AXES] = {{TILE_W, TILE_H, TILE_D, TILE_C, TILE_N},
                                           {TILE_C, TILE_W, TILE_H, TILE_D, TILE_N}};
  int64_t count = 1;
  for (const int *at = orders[channels_last]; at < orders[channels_last] + TILE_AXES; at++) {
    if (extents[*at] > ((int64_t)1 << 48) / count) return 0;
    steps[*at] = count;
    count *= extents[*at];
  }
  return count;
}

static int tile_has_traits(const tw_pool_problem *p, const tw_pool_problem *built, const tw_pool_problem *also) {
  int indices = built->indices ? p->indices == TW_PLANE_INDICES || p->indices == TW_FLAT_INDICES : !p->indices;
  for (int at = 0; at < 3; at++) {
    int64_t given = p->spatial[at] | p->window[at] | p->stride[at] | p->dilation[at] | p->pad_left[at] |
                    p->pad_right[at];
    if (p->output_size[at] || (given && !built->spatial[at])) return 0;
  }
  return p->dtype == built->dtype && p->op == built->op && indices && p->p == 0 &&
         (p->index_dtype == 0 || p->index_dtype == TW_INT32) &&
         (p->skip_nan == built->skip_nan || p->skip_nan == also->skip_nan) &&
         !((p->layout | p->ceil_mode | p->exclude_pad) & ~1) && p->divisor != INT64_MIN &&
         tile_within(p->batch, 1) && tile_within(p->channels, 1);
}

/* `built` and `also` are the problem that the binary was built with. */
static const tw_plan *tw_plan_at_run_time(const tw_pool_problem *p, const tw_pool_problem *built,
                                          const tw_pool_problem *also, tw_kernel *kernel, tw_room *room,
                                          int64_t block_m, int64_t vector, int64_t itemsize) {
  if (!tile_has_traits(p, built, also)) return NULL;
  const int absent = !built->spatial[1] + !built->spatial[2], last = (int)p->layout, adds = p->op == TW_AVG;
  int64_t sizes[TILE_AXES] = {p->batch, p->channels}, outs[TILE_AXES] = {p->batch, p->channels};
  int64_t x[TILE_AXES], y[TILE_AXES], index[TILE_AXES] = {0}, taps = 1, padding = 0;
  tile_axis axes[3];
  for (int at = 0; at < 3; at++) {
    axes[at] = (tile_axis){1, 1, 0, 0, 1, 1, 1};
    if (at >= absent && !tile_read_axis(p, at - absent, &axes[at])) return NULL;
    if ((taps *= axes[at].window) > INT32_MAX) return NULL;
    sizes[TILE_D + at] = axes[at].size, outs[TILE_D + at] = axes[at].out;
    padding |= axes[at].left | axes[at].right;
  }
  const int64_t inputs = tile_dense(sizes, last, x), outputs = tile_dense(outs, last, y);
  const int64_t programs = (outputs + block_m - 1) / block_m;
  if (!inputs || inputs > (int64_t)1 << 42 || !tile_within(programs, 1)) return NULL;
  if (p->indices == TW_FLAT_INDICES) {
    if (inputs - 1 > INT32_MAX) return NULL;
    for (int at = 0; at < TILE_AXES; at++) index[at] = at < TILE_D || at >= TILE_D + absent ? x[at] : 0;
  } else if (p->indices) {
    if (inputs / p->batch / p->channels - 1 > INT32_MAX) return NULL;
    index[TILE_W] = 1, index[TILE_H] = sizes[TILE_W], index[TILE_D] = sizes[TILE_W] * sizes[TILE_H];
  }
  for (int at = 0; at < TILE_AXES; at++) { /* an axis of extent 1 has stride 0 */
    if (sizes[at] == 1) x[at] = 0;
    if (outs[at] == 1) y[at] = 0;
  }

  /* The fast path loads vectors of channels, with 32-bit offsets. */
  const int64_t max_offset = ((int64_t)1 << 31) - (1 << 20);
  int fast = (vector == 1 || (last && p->channels % vector == 0)) && inputs < max_offset && outputs < max_offset;
  double padded = 0;
  for (int at = 0; at < 3; at++) {
    const tile_axis a = axes[at];
    const int64_t covered = (a.out - 1) * a.stride + (a.window - 1) * a.dilation + 1;
    padded += (double)x[TILE_D + at] * (double)(a.left + covered);
    fast &= a.size + a.left + a.right + covered + 64 * a.stride < max_offset && padded < (double)max_offset;
  }
  const int64_t unit = fast ? vector : 1;

  memset(room, 0, sizeof *room);
  for (int at = 0; at < 3; at++) {
    room->pointers[at] = (tw_pointer){8 * (size_t)at, at < 2 || p->indices ? at : TW_SLOT_OUTPUT, 0};
    tile_put(room, 0, 8);
  }
  for (int at = 0; at < 2 * TILE_AXES; at++) {
    const int64_t step = at < TILE_AXES ? x[at] : y[at - TILE_AXES];
    tile_put(room, step == 1 ? 1 : step / unit, 8);
  }
  tile_put(room, p->batch, 8);
  tile_put(room, p->channels, 8);
  for (int at = 0; at < 3; at++) {
    const tile_axis a = axes[at];
    const int counts_pad = adds && !p->exclude_pad;
    /* An average counts the taps from `first` up to `end`. */
    const int64_t first = counts_pad ? -a.left : 0, end = counts_pad ? a.size + a.right : a.size;
    const int64_t fields[] = {a.size, a.out, a.left, first, end, a.window, a.stride, a.dilation};
    for (int field = 0; field < 8; field++) tile_put(room, fields[field], 8);
  }
  for (int at = 0; at < TILE_AXES; at++) tile_put(room, index[at], 8);
  const int uniform = !p->ceil_mode && (!p->exclude_pad || !padding);
  int64_t divisor = 0; /* with 0, the kernel counts each window's taps */
  if (adds && p->divisor) divisor = p->divisor;
  else if (adds && uniform) divisor = taps;
  tile_put(room, divisor, 8);
  const int64_t lanes[] = {1, p->channels / unit, outs[TILE_W], outs[TILE_H], outs[TILE_D], 1};
  for (int at = 0; at < 6; at++) tile_put_divider(room, lanes[at]);
  tile_put(room, taps, 4);
  tile_put_divider(room, axes[2].window);
  tile_put_divider(room, axes[1].window);
  tile_put(room, fast, 4);
  for (int at = 0; at < 2; at++) tile_put(room, 0, 8); /* Triton's scratch pointers */

  room->launch =
      (tw_launch){kernel, (unsigned)programs, room->parameters, room->launch.parameter_bytes, room->pointers, 3};
  const tw_sizes bytes = {(size_t)(inputs * itemsize), (size_t)(outputs * itemsize),
                          p->indices ? (size_t)outputs * 4 : 0, 0};
  room->operands[0] = (tw_operand){TW_SLOT_INPUT, bytes.input, 0};
  room->operands[1] = (tw_operand){TW_SLOT_OUTPUT, bytes.output, 1};
  room->operands[2] = (tw_operand){p->indices ? TW_SLOT_INDICES : TW_NO_SLOT, bytes.indices, 1};
  room->operands[3] = (tw_operand){TW_SLOT_WORKSPACE, 0, 1};
  room->plan = (tw_plan){bytes, &room->launch, 1, room->operands};
  return &room->plan;
}
