// The one kernel that stands in front of each of PyTorch's operators, made from the operator's signature.
#pragma once

#include <ATen/SavedTensorHooks.h>

#include "gradient.h"
#include "scope.h"

namespace tilewright {

// An operator's settings, which Python sets, and the counts of the calls that never reach Python.
struct Operator {
  std::shared_ptr<py::object>
      planner;  // of the arguments, PyTorch's results and whether to record a gradient
  std::atomic<bool> is_enabled{false}, is_scoped{false};
  Counter min_cpu_bytes{0}, min_gpu_bytes{0};
  Counter small{0}, unusual{0}, plain_copies{0}, rare{0};
};

// While PyTorch runs a first call, the operators that it calls in turn are not planned.
inline thread_local bool is_planning = false;

struct Planning {
  Planning() { is_planning = true; }
  ~Planning() { is_planning = false; }
};

inline std::vector<Tensor> as_list(const Tensor& result) { return {result}; }
inline std::vector<Tensor> as_list(const std::tuple<Tensor, Tensor>& pair) {
  return {std::get<0>(pair), std::get<1>(pair)};
}

template <class Op, class Signature = typename Op::schema>
struct Kernel;

template <class Op, class Result, class... Arguments>
struct Kernel<Op, Result(Arguments...)> {
  static inline Operator state;

  // At the BackendSelect key, which is below autograd and every mode and just above the devices' kernels.
  static Result below_autograd(c10::DispatchKeySet keys, Arguments... arguments) {
    constexpr c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    return call<false>([&]() -> Result { return Op::redispatch(keys & below, arguments...); }, arguments...);
  }

  // In place of a composite operator's kernel, which is above autograd.
  template <Result (*theirs)(Arguments...)>
  static Result composite(Arguments... arguments) {
    return call<true>([&] { return theirs(arguments...); }, arguments...);
  }

 private:
  static constexpr bool kWrites =
      std::is_reference_v<Result>;  // it writes its first argument, and returns it

  static void count(Counter& counter) { counter.fetch_add(1, std::memory_order_relaxed); }

  template <class Visit>
  static void for_each_tensor(Visit visit, Arguments... arguments) {
    (
        [&] {
          if constexpr (std::is_same_v<std::decay_t<Arguments>, Tensor>) visit(arguments);
        }(),
        ...);
  }

  // The counter for a call that is PyTorch's whatever a plan would say, or null.
  static Counter* reason_to_leave(Arguments... arguments) {
    bool plain = true;
    for_each_tensor([&](const Tensor& each) { plain = plain && is_plain(each); }, arguments...);
    if (!plain) return &state.unusual;
    int64_t bytes = 0;
    for_each_tensor([&](const Tensor& each) { bytes = std::max<int64_t>(bytes, each.nbytes()); },
                    arguments...);
    const Tensor& first = std::get<0>(std::tie(arguments...));
    if (bytes < (first.is_cpu() ? state.min_cpu_bytes : state.min_gpu_bytes)) return &state.small;
    if constexpr (kWrites) {
      const Tensor& source = std::get<1>(std::tie(arguments...));
      bool moves = first.strides() != source.strides() && first.sizes() == source.sizes();
      if (!moves || first.dtype() != source.dtype() || first.device() != source.device())
        return &state.plain_copies;
      if (first.is_alias_of(source)) return &state.unusual;
    }
    return nullptr;
  }

  template <bool kAboveAutograd, class Theirs>
  static Result call(Theirs theirs, Arguments... arguments) {
    if (!(state.is_enabled || (state.is_scoped && Scope::is_active())) || is_planning) return theirs();
    if (Counter* reason = reason_to_leave(arguments...)) return count(*reason), theirs();

    bool records = false;
    if constexpr (kAboveAutograd) {
      const Tensor& first = std::get<0>(std::tie(arguments...));
      records = autograd::compute_requires_grad(first) &&
                !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
      // A checkpoint's second run must save what its first did, even if the switch is off by then.
      bool is_hooked = records && at::SavedTensorDefaultHooks::get_hooks().has_value();
      if (is_hooked || !is_unwatched() || has_tangent(first)) return count(state.unusual), theirs();
    }

    Key key;
    key.add(int64_t(&state) + records + 2 * at::globalContext().deterministicAlgorithms());
    (key.add(arguments), ...);
    Cache::Entry entry = Cache::get().find(key);
    if (!entry.plan) {
      if (!Cache::get().is_worth_planning(entry)) return count(state.rare), theirs();
      // PyTorch goes first. It raises its own errors, and its results show the types and strides to give.
      Planning planning;
      Result result = theirs();
      {
        py::gil_scoped_acquire gil;
        py::object outputs = to_python(c10::ArrayRef<Tensor>(as_list(result)));
        py::object plan = (*state.planner)(py::make_tuple(to_python(arguments)...), outputs, records);
        entry.plan = plan.cast<std::shared_ptr<Plan>>();
      }
      Cache::get().store(key, entry.plan);
      if (!entry.plan->is_taken) return entry.plan->count(), result;
    }

    const Plan& plan = *entry.plan;
    if (!plan.is_taken) return plan.count(), theirs();
    Tensors buffers;
    for_each_tensor([&](const Tensor& each) { buffers.push_back(each); }, arguments...);
    const size_t inputs = buffers.size();
    if (!run(plan, buffers)) return count(state.unusual), theirs();
    plan.count();
    if (records) record_gradient(entry.plan, buffers, inputs);
    if constexpr (kWrites)
      return std::get<0>(std::tie(arguments...));
    else if constexpr (std::is_same_v<Result, Tensor>)
      return std::move(buffers[plan.results[0]]);
    else
      return {std::move(buffers[plan.results[0]]), std::move(buffers[plan.results[1]])};
  }
};

}  // namespace tilewright
