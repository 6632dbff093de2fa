// The autograd node of a plan. Python plans its backward chain once, and takes over in unusual cases.
#pragma once

#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "cache.h"

namespace tilewright {

namespace autograd = torch::autograd;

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

struct Backward : autograd::Node {
  std::shared_ptr<const Plan> plan;
  std::vector<autograd::SavedVariable> saved;

  std::string name() const override { return "TilewrightBackward"; }

  void release_variables() override {
    std::lock_guard lock(mutex_);
    for (auto& each : saved) each.reset_data();
  }

  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    Tensors tensors(gradients.begin(), gradients.end());
    {
      std::lock_guard lock(mutex_);
      for (auto& each : saved) tensors.push_back(each.unpack(getptr()));
    }
    auto is_usual = [](const Tensor& each) { return is_plain(each) && !has_tangent(each); };
    if (!at::GradMode::is_enabled() && is_unwatched() &&
        std::all_of(tensors.begin(), tensors.end(), is_usual)) {
      if (auto backward = plan_for(tensors); backward->is_taken) {
        run(*backward, tensors);
        backward->count();
        autograd::variable_list results;
        for (size_t at = 0; at < backward->results.size(); at++)
          results.push_back(backward->result(at, tensors));
        return results;
      }
    }
    return in_python(tensors, gradients.size());
  }

 private:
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

  autograd::variable_list in_python(const Tensors& tensors, size_t gradients) {
    py::gil_scoped_acquire gil;
    // Python can give a stand-in for an input that input's place in the graph.
    py::cpp_function connect([this](Tensor stand_in, size_t input) {
      if (at::GradMode::is_enabled() && next_edge(input).is_valid())
        autograd::impl::set_gradient_edge(stand_in, next_edge(input));
    });
    std::vector<Tensor> given(tensors.begin(), tensors.begin() + gradients),
        kept(tensors.begin() + gradients, tensors.end());
    autograd::variable_list results;
    for (py::handle each : plan->gradient->attr("backward")(given, kept, connect))
      results.push_back(each.is_none() ? Tensor() : each.cast<Tensor>());
    return results;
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
