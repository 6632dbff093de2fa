/* Runs a built max pool without Python, and checks every output. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "pool_pixels_v4_t1x2x2_g16_w4.h"

/* From cuda.h, so that the example needs no CUDA toolkit. cudaMalloc's memory works as well. */
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(uint64_t *address, size_t bytes);
int cuMemcpyHtoD_v2(uint64_t target, const void *source, size_t bytes);
int cuMemcpyDtoH_v2(void *target, uint64_t source, size_t bytes);

enum { BATCH = 8, SIDE = 112, OUT = SIDE / 2, CHANNELS = 64 };

static float x[BATCH][SIDE][SIDE][CHANNELS], y[BATCH][OUT][OUT][CHANNELS];

static void require(int holds, const char *otherwise) {
  if (holds) return;
  fprintf(stderr, "max_pool: %s\n", otherwise);
  exit(1);
}

static float window_max(int n, int oh, int ow, int c) {
  float best = -INFINITY;
  for (int h = 2 * oh - 1; h <= 2 * oh + 1; h++)
    for (int w = 2 * ow - 1; w <= 2 * ow + 1; w++)
      if (h >= 0 && w >= 0 && x[n][h][w][c] > best) best = x[n][h][w][c];
  return best;
}

int main(void) {
  tw_pool_problem problem = {.dtype = TW_FP32, .op = TW_MAX, .layout = TW_CHANNELS_LAST, .batch = BATCH,
                             .channels = CHANNELS, .spatial = {SIDE, SIDE}, .window = {3, 3}, .stride = {2, 2},
                             .pad_left = {1, 1}, .pad_right = {1, 1}};
  tw_pool_sizes sizes;
  tw_status status = tw_pool_pixels_v4_t1x2x2_g16_w4_query(&problem, &sizes);
  require(status == TW_OK, tw_status_text(status));
  require(sizes.x == sizeof x && sizes.y == sizeof y, "the sizes are not the arrays'");

  void *context;
  uint64_t input, output;
  require(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context), "no GPU");
  require(!cuMemAlloc_v2(&input, sizes.x) && !cuMemAlloc_v2(&output, sizes.y), "out of GPU memory");
  for (size_t at = 0; at < sizeof x / sizeof(float); at++) ((float *)x)[at] = (float)(rand() % 2001 - 1000) + 0.5f;
  require(!cuMemcpyHtoD_v2(input, x, sizeof x) && !cuMemcpyHtoD_v2(output, y, sizeof y), "a copy failed");

  tw_pool_operands operands = {.x = (void *)(uintptr_t)input, .y = (void *)(uintptr_t)output};
  status = tw_pool_pixels_v4_t1x2x2_g16_w4_run(&problem, &operands, NULL);
  require(status == TW_OK, tw_status_text(status));
  require(!cuMemcpyDtoH_v2(y, output, sizeof y), "the kernel failed");

  for (int n = 0; n < BATCH; n++)
    for (int oh = 0; oh < OUT; oh++)
      for (int ow = 0; ow < OUT; ow++)
        for (int c = 0; c < CHANNELS; c++) require(y[n][oh][ow][c] == window_max(n, oh, ow, c), "a wrong result");

  problem.window[0] = 5;
  status = tw_pool_pixels_v4_t1x2x2_g16_w4_run(&problem, &operands, NULL);
  require(status == TW_UNSUPPORTED, "another window was not refused");
  printf("All %zu outputs are right. With another window: %s\n", sizeof y / sizeof(float), tw_status_text(status));
  return 0;
}
