// A plan is a chain of compiled kernels as plain data. Running it allocates its buffers and launches them.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided_ops.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/csrc/utils/pybind.h>

#include <atomic>

#include "recycling.h"

namespace tilewright {

using at::Tensor;
using Tensors = c10::SmallVector<Tensor, 6>;
using Sizes = std::vector<int64_t>;
using Counter = std::atomic<int64_t>;

// A Python object that any thread may drop, with or without the GIL.
inline std::shared_ptr<py::object> share(py::object object) {
  if (object.is_none()) return nullptr;
  return {new py::object(std::move(object)), [](py::object* held) {
            if (!Py_IsInitialized()) return;
            py::gil_scoped_acquire gil;
            delete held;
          }};
}

// On a GPU, `items` counts programs, and each pointer is a byte offset into the parameters and a buffer.
// On the CPU, the parameters are the kernel's scalars, and it takes the pointers' buffers in order.
struct Launch {
  uintptr_t function;
  int64_t items;
  int threads, shared_bytes;
  std::string parameters;
  std::vector<std::pair<int, int>> pointers;
};

struct Allocation {
  Sizes sizes, strides;
  at::ScalarType dtype;
};

struct Plan {
  std::string name;                  // in the profiler
  std::shared_ptr<Counter> calls;    // for the report; may be null
  bool is_taken = false;             // otherwise the call is PyTorch's, and the rest is empty
  uintptr_t context = 0;             // the GPU's primary context
  const int* max_threads = nullptr;  // a cap on the CPU's threads, or 0 for none
  // Buffers are numbered: first the call's tensors, then the allocations.
  std::vector<Allocation> allocations;
  std::vector<Launch> launches;
  std::vector<int> results;  // -1 stands for no tensor
  std::vector<int> written;  // the tensors of the call that the kernels write
  std::shared_ptr<py::object> gradient;
  std::vector<int> saved;  // the buffers that the gradient needs
  int64_t id = next_id();

  Tensor result(size_t index, const Tensors& buffers) const {
    return results[index] < 0 ? Tensor() : buffers[results[index]];
  }

  void count() const {
    if (calls) calls->fetch_add(1, std::memory_order_relaxed);
  }

 private:
  static int64_t next_id() {
    static Counter last{0};
    return ++last;
  }
};

// The few functions that a launch needs are found at run time, so that building needs no CUDA toolkit.
struct Cuda {
  int (*launch)(uintptr_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                void**, void**);
  int (*push_context)(uintptr_t);
  int (*pop_context)(void**);
  int (*current_stream)(int, void**);

  static const Cuda& get() {
    static const Cuda cuda{find("libcuda.so.1", "cuLaunchKernel"),
                           find("libcuda.so.1", "cuCtxPushCurrent_v2"),
                           find("libcuda.so.1", "cuCtxPopCurrent_v2"),
                           find("libtorch_cuda.so", "aoti_torch_get_current_cuda_stream")};
    return cuda;
  }

 private:
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  static Symbol find(const char* library, const char* name) {
    void* handle = dlopen(library, RTLD_NOW);
    void* address = handle ? dlsym(handle, name) : nullptr;
    TORCH_CHECK(address, "Tilewright cannot find ", name, " in ", library);
    return {address};
  }
};

inline void launch_on_gpu(const Plan& plan, c10::Device device, void* const* addresses) {
  constexpr int kInvalidContext = 201, kInvalidHandle = 400;
  const Cuda& cuda = Cuda::get();
  void* stream = nullptr;
  TORCH_CHECK(!cuda.current_stream(device.index(), &stream), "Tilewright cannot get the current stream");
  for (const Launch& launch : plan.launches) {
    c10::SmallVector<char, 1024> parameters(launch.parameters.begin(), launch.parameters.end());
    for (auto [offset, buffer] : launch.pointers) std::memcpy(&parameters[offset], &addresses[buffer], 8);
    size_t size = parameters.size();
    void* extra[] = {(void*)1, parameters.data(), (void*)2, &size, nullptr};  // CU_LAUNCH_PARAM_*
    auto enqueue = [&] {
      return cuda.launch(launch.function, launch.items, 1, 1, launch.threads, 1, 1, launch.shared_bytes,
                         stream, nullptr, extra);
    };
    int status = enqueue();
    if (status == kInvalidContext || status == kInvalidHandle) {  // a new thread, or another GPU is current
      void* popped;
      cuda.push_context(plan.context);
      status = enqueue();
      cuda.pop_context(&popped);
    }
    TORCH_CHECK(!status, "the CUDA driver reports error ", status, " for ", plan.name);
  }
}

// Each of PyTorch's threads starts on its own share of a launch's items, and then helps with the others'.
// PyTorch splits its operators in the same way, so the next one finds our result in its core's cache.
struct CpuJob {
  using Kernel = int64_t(int64_t first, int64_t last, const char* scalars, void* const* addresses);
  const Launch& launch;
  void* const* addresses;
  int64_t threads;
  std::vector<Counter> claimed = std::vector<Counter>(threads);  // of each share
  Counter status{0};

  void run(int64_t first, int64_t last) {
    if (int64_t found =
            reinterpret_cast<Kernel*>(launch.function)(first, last, launch.parameters.data(), addresses))
      status = found;
  }

  // Pieces shrink, so that the threads end together.
  void claim_pieces(int64_t share) {
    const int64_t start = launch.items * share / threads, count = launch.items * (share + 1) / threads - start;
    while (claimed[share] < count) {
      int64_t size = std::max(count / 32 + 1, (count - claimed[share]) / 2);
      int64_t first = claimed[share].fetch_add(size);
      if (first < count) run(start + first, start + std::min(count, first + size));
    }
  }

  static void work(int64_t thread, int64_t, void* self) {
    CpuJob& job = *static_cast<CpuJob*>(self);
    for (int64_t turn = 0; turn < job.threads; turn++) job.claim_pieces((thread + turn) % job.threads);
  }
};

// False if a kernel refuses its data.
inline bool launch_on_cpu(const Plan& plan, void* const* addresses) {
  constexpr int kOutOfMemory = 1;
  uint32_t available = 1;
  torch_get_num_threads(&available);
  if (plan.max_threads && *plan.max_threads) available = std::min<uint32_t>(available, *plan.max_threads);
  for (const Launch& launch : plan.launches) {
    c10::SmallVector<void*, 8> own;
    for (auto [offset, buffer] : launch.pointers) own.push_back(addresses[buffer]);
    CpuJob job{launch, own.data(), std::min<int64_t>(launch.threads, available)};
    if (job.threads > 1)
      torch_parallel_for(0, job.threads, 1, CpuJob::work, &job);
    else
      job.run(0, launch.items);
    if (job.status == kOutOfMemory) throw std::bad_alloc();
    if (job.status) return false;
  }
  return true;
}

inline Tensor allocate(const Allocation& wanted, c10::Device device) {
  const c10::DispatchKeySet backend(device.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA);
  if (device.is_cpu() && c10::multiply_integers(wanted.sizes) * c10::elementSize(wanted.dtype) >=
                             RecyclingAllocator::kMinBytes)
    return at::detail::empty_strided_generic(wanted.sizes, wanted.strides, &RecyclingAllocator::get(), backend,
                                             wanted.dtype);
  return at::_ops::empty_strided::redispatch(backend, c10::fromIntArrayRefUnchecked(wanted.sizes),
                                             c10::fromIntArrayRefUnchecked(wanted.strides), wanted.dtype,
                                             at::kStrided, device, std::nullopt);
}

// `buffers` holds the call's tensors, and gains the allocations. False if a kernel refuses its data.
inline bool run(const Plan& plan, Tensors& buffers) {
  RECORD_FUNCTION(plan.name.c_str(), c10::ArrayRef<const c10::IValue>());
  const c10::Device device = buffers[0].device();
  c10::SmallVector<void*, 8> addresses;
  for (int buffer : plan.written) buffers[buffer].mutable_data_ptr();  // a lazy clone gets its own memory
  for (const Tensor& each : buffers)
    addresses.push_back(each.defined() ? const_cast<void*>(each.const_data_ptr()) : nullptr);
  for (const Allocation& each : plan.allocations) {
    buffers.push_back(allocate(each, device));
    addresses.push_back(buffers.back().mutable_data_ptr());
  }
  if (device.is_cpu()) return launch_on_cpu(plan, addresses.data());
  launch_on_gpu(plan, device, addresses.data());
  return true;
}

}  // namespace tilewright
