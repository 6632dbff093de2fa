// The autograd node of a plan. Python plans its backward chain once, and takes over in unusual cases.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include "cache.h"

namespace tilewright {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;
using autograd::variable_list;

// PyTorch 2.13 holds nodes by another pointer type than 2.11.
using NodePointer = decltype(autograd::Edge::function);

template <class Derived>
NodePointer make_node() {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Derived>)
    return c10::make_intrusive<Derived>();
  else
    return std::make_shared<Derived>();
}

inline bool has_tangent(const Tensor& tensor) { return tensor._fw_grad(0).defined(); }

inline bool records_gradient(const Tensor& input) {
  return autograd::compute_requires_grad(input) &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

// Whether a call must go through PyTorch's autograd kernel.
inline bool needs_their_node(const Tensor& input, bool records) {
  // A checkpoint's second run must save what its first did, even if the switch is off by then.
  bool is_hooked = records && at::SavedTensorDefaultHooks::get_hooks().has_value();
  return is_hooked || !is_unwatched() || has_tangent(input);
}

// The gradient as PyTorch's operators, which any tool can follow. `edges` lead to the call's inputs.
inline variable_list in_python(const Plan& plan, const variable_list& gradients, const variable_list& saved,
                               const autograd::edge_list& edges) {
  py::gil_scoped_acquire gil;
  // Python can give a stand-in for an input that input's place in the graph.
  py::cpp_function connect([&](Tensor stand_in, size_t input) {
    if (at::GradMode::is_enabled() && input < edges.size() && edges[input].is_valid())
      autograd::impl::set_gradient_edge(stand_in, edges[input]);
  });
  variable_list results;
  for (py::handle each : plan.gradient->attr("backward")(gradients, saved, connect))
    results.push_back(each.is_none() ? Tensor() : each.cast<Tensor>());
  return results;
}

struct Backward : autograd::Node {
  std::shared_ptr<const Plan> plan;
  std::vector<autograd::SavedVariable> saved;

  std::string name() const override { return "TilewrightBackward"; }

  void release_variables() override {
    std::lock_guard lock(mutex_);
    for (auto& each : saved) each.reset_data();
  }

  variable_list apply(variable_list&& gradients) override {
    const variable_list kept = unpacked();
    Tensors tensors(gradients.begin(), gradients.end());
    tensors.append(kept.begin(), kept.end());
    auto is_usual = [](const Tensor& each) { return is_plain(each) && !has_tangent(each); };
    if (!at::GradMode::is_enabled() && is_unwatched() &&
        std::all_of(tensors.begin(), tensors.end(), is_usual)) {
      if (auto backward = plan_for(tensors); backward->is_taken) {
        run(*backward, tensors);
        backward->count();
        variable_list results;
        for (size_t at = 0; at < backward->results.size(); at++)
          results.push_back(backward->result(at, tensors));
        return results;
      }
    }
    return in_python(*plan, gradients, kept, next_edges());
  }

  // Compiled autograd keys its graphs on these.
  void compiled_args(compiled::CompiledNodeArgs& key) const override {
    key.collect(plan->id);
    key.collect(saved, /*is_output=*/true);
  }

  // Compiled autograd calls this to put the gradient into its graph, where it is traced in turn.
  variable_list apply_with_saved(const variable_list& gradients, compiled::SwapSavedVariables& swap) override {
    auto function = [plan = plan](const variable_list& gradients, const std::vector<c10::IValue>& arguments) {
      return in_python(*plan, gradients, arguments[0].toTensorVector(), {});
    };
    using Metadata = compiled::IValuePacker<std::vector<std::optional<autograd::InputMetadata>>>;
    const auto& compiler = compiled::getPyCompilerInterface();
    swap.before(saved);
    std::string bound = compiler->bind_function(swap.get_py_compiler(), name(), function,
                                                {c10::ListType::ofTensors()}, /*is_custom_function=*/true);
    variable_list results =
        compiler->call_function(swap.get_py_compiler(), "apply_functional", bound, gradients, {unpacked()},
                                Metadata::pack(compiled::get_input_metadata(next_edges())));
    swap.after(saved);
    return results;
  }

 private:
  variable_list unpacked() {
    std::lock_guard lock(mutex_);
    variable_list tensors;
    for (auto& each : saved) tensors.push_back(each.unpack(getptr()));
    return tensors;
  }

  std::shared_ptr<const Plan> plan_for(const Tensors& tensors) {
    Key key;
    key.add(-plan->id);  // the operators' keys start with an address
    for (const Tensor& each : tensors) key.add(each);
    auto found = Cache::get().find(key).plan;
    if (!found) {
      py::gil_scoped_acquire gil;
      found = plan->gradient->attr("plan")(to_python(c10::ArrayRef<Tensor>(tensors)))
                  .cast<std::shared_ptr<Plan>>();
      Cache::get().store(key, found);
    }
    return found;
  }
};

// Make a plan's results the outputs of a new node. The first `inputs` buffers are the call's tensors.
inline void record_gradient(const std::shared_ptr<const Plan>& plan, const Tensors& buffers, size_t inputs) {
  NodePointer pointer = make_node<Backward>();
  auto& node = static_cast<Backward&>(*pointer);
  node.plan = plan;
  node.set_next_edges(autograd::collect_next_edges(c10::ArrayRef<Tensor>(buffers.data(), inputs)));
  for (int buffer : plan->results)
    if (autograd::isDifferentiableType(buffers[buffer].scalar_type()))
      autograd::set_history(buffers[buffer], pointer);
  for (int buffer : plan->saved) {
    bool is_output = size_t(buffer) >= inputs && buffers[buffer].requires_grad();
    node.saved.emplace_back(buffers[buffer], is_output);
  }
}

}  // namespace tilewright
