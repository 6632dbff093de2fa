/* On a real GPU: runs a transpose from threads that have made no CUDA call, and checks each result. */
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "transpose_direct_l4_w4.h"

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))

enum { ROWS = 4, COLUMNS = 6 };

static tw_buffers buffers;

static void *call(void *stream) {
  const tw_transpose_problem problem = PROBLEM;
  tw_status status = tw_transpose_direct_l4_w4(&problem, &buffers, stream);
  if (status) fprintf(stderr, "%s (%d)\n", tw_status_text(status), tw_last_driver_error());
  REQUIRE(status == TW_OK);
  CUcontext context;
  REQUIRE(!cuCtxGetCurrent(&context) && !context);
  return NULL;
}

int main(void) {
  CUcontext context;
  CUstream streams[] = {NULL, CU_STREAM_PER_THREAD, NULL};
  REQUIRE(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
  REQUIRE(!cuStreamCreate(&streams[2], CU_STREAM_NON_BLOCKING));
  float x[ROWS][COLUMNS], y[COLUMNS][ROWS];
  for (int at = 0; at < ROWS * COLUMNS; at++) x[at / COLUMNS][at % COLUMNS] = (float)at + 1;
  for (int pooled = 0; pooled < 2; pooled++)
    for (int number = 0; number < 3; number++) {
      CUdeviceptr input, output;
      REQUIRE(!cuMemAlloc(&input, sizeof x) && !cuMemcpyHtoD(input, x, sizeof x));
      REQUIRE(!(pooled ? cuMemAllocAsync(&output, sizeof y, NULL) : cuMemAlloc(&output, sizeof y)));
      REQUIRE(!cuMemsetD8(output, 0, sizeof y) && !cuCtxSynchronize());
      buffers = (tw_buffers){.input = (void *)(uintptr_t)input, .output = (void *)(uintptr_t)output};
      pthread_t thread;
      REQUIRE(!pthread_create(&thread, NULL, call, streams[number]) && !pthread_join(thread, NULL));
      REQUIRE(!cuCtxSynchronize() && !cuMemcpyDtoH(y, output, sizeof y));
      for (int at = 0; at < ROWS * COLUMNS; at++) REQUIRE(y[at % COLUMNS][at / COLUMNS] == (float)at + 1);
    }
  puts("all are right");
  return 0;
}
