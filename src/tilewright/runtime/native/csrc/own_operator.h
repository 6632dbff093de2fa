// The kernel of an operator of our own, which compiled graphs call. It serves any schema of plain arguments.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "cache.h"

namespace tilewright {

class OwnKernel : public c10::OperatorKernel {
 public:
  explicit OwnKernel(py::object planner) : planner_(share(planner)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    Tensors buffers;
    for (const c10::IValue& each : arguments)
      if (each.isTensor()) buffers.push_back(each.toTensor());
    auto plan = std::all_of(buffers.begin(), buffers.end(), is_plain) ? plan_for(arguments) : nullptr;
    if (!plan || !plan->is_taken || !run(*plan, buffers))  // the kernel in Python runs any call
      return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
    torch::jit::drop(*stack, arguments.size());
    for (int buffer : plan->results) stack->emplace_back(std::move(buffers[buffer]));
  }

 private:
  template <class Visit>
  static void unbox(const c10::IValue& argument, Visit visit) {
    if (argument.isTensor())
      visit(std::optional(argument.toTensor()));
    else if (argument.isNone())
      visit(std::optional<Tensor>());
    else if (argument.isBool())
      visit(argument.toBool());
    else if (argument.isInt())
      visit(argument.toInt());
    else
      visit(c10::IntArrayRef(argument.toDimVector()));
  }

  std::shared_ptr<const Plan> plan_for(c10::ArrayRef<c10::IValue> arguments) {
    Key key;
    key.add(int64_t(this));
    for (const c10::IValue& each : arguments) unbox(each, [&](const auto& value) { key.add(value); });
    auto plan = Cache::get().find(key).plan;
    if (!plan) {
      py::gil_scoped_acquire gil;
      py::list given;
      for (const c10::IValue& each : arguments)
        unbox(each, [&](const auto& value) { given.append(py::cast(value)); });
      plan = (*planner_)(*given).cast<std::shared_ptr<Plan>>();
      Cache::get().store(key, plan);
    }
    return plan;
  }

  std::shared_ptr<py::object> planner_;
};

// `planner` takes the operator's arguments, and gives a plan.
inline void add_own_kernel(const std::string& name, py::object planner) {
  for (auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    auto library = new torch::Library(torch::Library::IMPL, "tilewright", key, __FILE__, __LINE__);
    library->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<OwnKernel>(planner)));
  }
}

}  // namespace tilewright
