// The one kernel that stands in front of each of PyTorch's operators, made from the operator's signature.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>

#include "gradient.h"
#include "scope.h"

namespace tilewright {

// An operator's settings, which Python sets, and the counts of the calls that never reach Python.
struct Operator {
  std::shared_ptr<py::object>
      planner;  // of the arguments, PyTorch's results and whether to record a gradient
  std::atomic<bool> is_enabled{false}, is_scoped{false};
  Counter min_cpu_bytes{0}, min_gpu_bytes{0};
  Counter small{0}, unusual{0}, plain_copies{0}, rare{0}, changing_floats{0};
};

// While one exists, this thread's calls go straight to PyTorch.
class Bypass {
 public:
  ~Bypass() { is_active_ = was_active_; }
  static bool is_active() { return is_active_; }

 private:
  static inline thread_local bool is_active_ = false;
  bool was_active_ = std::exchange(is_active_, true);
};

// Copies of a first call's tensors. With them we undo PyTorch's updates, before our kernels make theirs.
class Snapshot {
 public:
  void add(const Tensor& tensor, bool may_change) {
    at::AutoDispatchBelowADInplaceOrView unrecorded;
    copies_.push_back(may_change ? tensor.clone() : Tensor());
  }

  void restore(int buffer, const Tensor& tensor) const {
    at::AutoDispatchBelowADInplaceOrView unrecorded;  // so the version stays
    if (copies_[buffer].defined()) tensor.copy_(copies_[buffer]);
  }

 private:
  Tensors copies_;
};

inline std::vector<Tensor> as_list(const Tensor& result) { return {result}; }
template <class... Items>
std::vector<Tensor> as_list(const std::tuple<Items...>& results) {
  return std::apply([](const Items&... each) { return std::vector<Tensor>{each...}; }, results);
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

  // In front of PyTorch's autograd kernel. A call that gets no node of ours goes on to `below_autograd`.
  static Result above_autograd(c10::DispatchKeySet keys, Arguments... arguments) {
    // Ours is registered for the CPU and CUDA, so PyTorch's is still there for "other" devices.
    constexpr c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::AutogradOther);
    auto theirs = [&] {
      return Op::redispatch((keys & below).add(c10::DispatchKey::AutogradOther), arguments...);
    };
    const Tensor& first = std::get<0>(std::tie(arguments...));
    if (!is_on() || !records_gradient(first) || needs_their_node(first, true)) return theirs();
    return call<true>([&] { return Bypass(), theirs(); }, arguments...);  // so it is counted once
  }

 private:
  static bool is_on() {
    return (state.is_enabled || (state.is_scoped && Scope::is_active())) && !Bypass::is_active();
  }

  static constexpr bool kWrites =
      std::is_reference_v<Result>;  // it writes its first argument, and returns it

  static void count(Counter& counter) { counter.fetch_add(1, std::memory_order_relaxed); }

  // Visits the tensors that are given. It says of each whether the operator may update it, as batch norm does
  // its running statistics. Schemas do not always tell, so any optional tensor counts.
  template <class Visit>
  static void for_each_tensor(Visit visit, Arguments... arguments) {
    (
        [&] {
          if constexpr (std::is_same_v<std::decay_t<Arguments>, Tensor>)
            visit(arguments, std::is_same_v<Arguments, Tensor&> && !kWrites);
          else if constexpr (std::is_same_v<std::decay_t<Arguments>, std::optional<Tensor>>)
            if (is_given(arguments)) visit(*arguments, true);
        }(),
        ...);
  }

  static Key key_of(bool records, bool with_floats, Arguments... arguments) {
    Key key;
    key.add(int64_t(&state) + records + 2 * at::globalContext().deterministicAlgorithms() + 4 * with_floats);
    ((with_floats || !std::is_same_v<Arguments, double> ? key.add(arguments) : void()), ...);
    return key;
  }

  // The counter for a call that is PyTorch's whatever a plan would say, or null.
  static Counter* reason_to_leave(Arguments... arguments) {
    bool plain = true;
    for_each_tensor([&](const Tensor& each, bool) { plain = plain && is_plain(each); }, arguments...);
    if (!plain) return &state.unusual;
    int64_t bytes = 0;
    for_each_tensor([&](const Tensor& each, bool) { bytes = std::max<int64_t>(bytes, each.nbytes()); },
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
    if (!is_on()) return theirs();
    if (Counter* reason = reason_to_leave(arguments...)) return count(*reason), theirs();

    bool records = false;
    if constexpr (kAboveAutograd) {
      const Tensor& first = std::get<0>(std::tie(arguments...));
      records = records_gradient(first);
      if (needs_their_node(first, records)) return count(state.unusual), theirs();
    }

    const Key key = key_of(records, true, arguments...);
    Cache::Entry entry = Cache::get().find(key);
    if (entry.plan && !entry.plan->is_taken) return entry.plan->count(), theirs();
    Tensors buffers;
    for_each_tensor([&](const Tensor& each, bool) { buffers.push_back(each); }, arguments...);
    if (!entry.plan) {
      if (!Cache::get().is_worth_planning(entry)) return count(state.rare), theirs();
      if constexpr ((std::is_same_v<Arguments, double> || ...)) {
        if (Cache::get().find(key_of(records, false, arguments...)).sightings > Cache::kPlansPerShape) {
          Cache::get().forget_unplanned(key);  // a full cache would drop every other call's plan
          return count(state.changing_floats), theirs();
        }
      }
      // PyTorch goes first. It raises its own errors, and its results show the types and strides to give.
      Bypass inner_calls;
      Snapshot before;
      for_each_tensor([&](const Tensor& each, bool may_change) { before.add(each, may_change); },
                      arguments...);
      Result result = theirs();
      {
        py::gil_scoped_acquire gil;
        py::object outputs = to_python(c10::ArrayRef<Tensor>(as_list(result)));
        py::object plan = (*state.planner)(py::make_tuple(to_python(arguments)...), outputs, records);
        entry.plan = plan.cast<std::shared_ptr<Plan>>();
      }
      Cache::get().store(key, entry.plan);
      if (!entry.plan->is_taken) return entry.plan->count(), result;
      for (int buffer : entry.plan->written) before.restore(buffer, buffers[buffer]);
    }

    const Plan& plan = *entry.plan;
    const size_t inputs = buffers.size();
    if (!run(plan, buffers)) return count(state.unusual), theirs();
    plan.count();
    if (records) record_gradient(entry.plan, buffers, inputs);
    if constexpr (kWrites)
      return std::get<0>(std::tie(arguments...));
    else if constexpr (std::is_same_v<Result, Tensor>)
      return std::move(buffers[plan.results[0]]);
    else
      return [&]<size_t... kAt>(std::index_sequence<kAt...>) {
        return Result(plan.result(kAt, buffers)...);
      }(std::make_index_sequence<std::tuple_size_v<Result>>());
  }
};

}  // namespace tilewright
