# tilewright build pool --config examples/c/config.json --gpu_target sm_90 --working_path build/stem
# cmake -S examples/c -B build/example -DKERNELS=$PWD/build/stem && cmake --build build/example
# build/example/max_pool
cmake_minimum_required(VERSION 3.16)
project(max_pool LANGUAGES C)

set(KERNELS "" CACHE PATH "The folder that `tilewright build` made from config.json")
if(NOT EXISTS "${KERNELS}/c/CMakeLists.txt")
  message(FATAL_ERROR "Set KERNELS to an NVIDIA build of config.json; the top of this file has the commands")
endif()
add_subdirectory("${KERNELS}/c" kernels)

# The kernels need no CUDA library to link. This program does, for its own device memory.
find_library(CUDA_DRIVER NAMES libcuda.so.1 cuda HINTS ENV LD_LIBRARY_PATH REQUIRED)
add_executable(max_pool max_pool.c)
target_link_libraries(max_pool PRIVATE tilewright::pool_pixels_v4_t1x2x2_g16_w4 "${CUDA_DRIVER}")
