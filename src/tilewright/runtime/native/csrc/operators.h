// The operators of PyTorch's that get a kernel. Python has a planner for each.
#pragma once

#include <torch/library.h>

#include "kernel.h"

// These need the declarations above.
#include <ATen/ops/_adaptive_avg_pool2d_backward_ops.h>
#include <ATen/ops/_adaptive_avg_pool2d_ops.h>
#include <ATen/ops/_adaptive_avg_pool3d_backward_ops.h>
#include <ATen/ops/_adaptive_avg_pool3d_ops.h>
#include <ATen/ops/_native_batch_norm_legit_ops.h>
#include <ATen/ops/adaptive_max_pool2d_backward_ops.h>
#include <ATen/ops/adaptive_max_pool2d_ops.h>
#include <ATen/ops/adaptive_max_pool3d_backward_ops.h>
#include <ATen/ops/adaptive_max_pool3d_ops.h>
#include <ATen/ops/amax_ops.h>
#include <ATen/ops/amin_ops.h>
#include <ATen/ops/aminmax_ops.h>
#include <ATen/ops/argmax_ops.h>
#include <ATen/ops/argmin_ops.h>
#include <ATen/ops/avg_pool2d_backward_ops.h>
#include <ATen/ops/avg_pool2d_ops.h>
#include <ATen/ops/avg_pool3d_backward_ops.h>
#include <ATen/ops/avg_pool3d_ops.h>
#include <ATen/ops/channel_shuffle_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/cudnn_batch_norm_backward_ops.h>
#include <ATen/ops/cudnn_batch_norm_ops.h>
#include <ATen/ops/linalg_vector_norm_ops.h>
#include <ATen/ops/logsumexp_ops.h>
#include <ATen/ops/max_ops.h>
#include <ATen/ops/max_pool1d_native.h>
#include <ATen/ops/max_pool1d_ops.h>
#include <ATen/ops/max_pool2d_native.h>
#include <ATen/ops/max_pool2d_ops.h>
#include <ATen/ops/max_pool2d_with_indices_backward_ops.h>
#include <ATen/ops/max_pool2d_with_indices_ops.h>
#include <ATen/ops/max_pool3d_native.h>
#include <ATen/ops/max_pool3d_ops.h>
#include <ATen/ops/max_pool3d_with_indices_backward_ops.h>
#include <ATen/ops/max_pool3d_with_indices_ops.h>
#include <ATen/ops/max_unpool2d_ops.h>
#include <ATen/ops/max_unpool3d_ops.h>
#include <ATen/ops/mean_ops.h>
#include <ATen/ops/min_ops.h>
#include <ATen/ops/native_batch_norm_backward_ops.h>
#include <ATen/ops/native_batch_norm_ops.h>
#include <ATen/ops/native_group_norm_backward_ops.h>
#include <ATen/ops/native_group_norm_ops.h>
#include <ATen/ops/pixel_shuffle_ops.h>
#include <ATen/ops/pixel_unshuffle_ops.h>
#include <ATen/ops/std_mean_ops.h>
#include <ATen/ops/std_ops.h>
#include <ATen/ops/sum_ops.h>
#include <ATen/ops/var_mean_ops.h>
#include <ATen/ops/var_ops.h>

namespace tilewright {

using Operators = std::map<std::string, Operator*>;

template <class Op, class Function>
void add(torch::Library& library, Operators& operators, Function function) {
  std::string name = std::string(Op::name) + (*Op::overload_name ? "." : "") + Op::overload_name;
  library.impl(name.c_str(), function);
  operators[name] = &Kernel<Op>::state;
}

template <class... Ops>
void add_below_autograd(Operators& operators) {
  auto library =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  (add<Ops>(*library, operators, TORCH_FN(Kernel<Ops>::below_autograd)), ...);
}

// PyTorch's nodes keep a pooling's input alive, and a max pooling's 64-bit indices. Ours save one-byte taps.
inline void add_above_autograd(Operators& operators) {
  using namespace at::_ops;
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silent;  // PyTorch warns when a kernel is replaced
  c10::WarningUtils::WarningHandlerGuard guard(&silent);
  auto key = c10::DispatchKey::CompositeImplicitAutograd;
  auto library = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
  add<max_pool1d>(*library, operators, TORCH_FN(Kernel<max_pool1d>::composite<at::native::max_pool1d>));
  add<max_pool2d>(*library, operators, TORCH_FN(Kernel<max_pool2d>::composite<at::native::max_pool2d>));
  add<max_pool3d>(*library, operators, TORCH_FN(Kernel<max_pool3d>::composite<at::native::max_pool3d>));
  for (auto key : {c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutogradCUDA}) {
    library = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    add<avg_pool2d>(*library, operators, TORCH_FN(Kernel<avg_pool2d>::above_autograd));
  }
}

// The kernels stay for good, since the dispatcher cannot change safely while other threads call it.
inline const Operators& operators() {
  using namespace at::_ops;
  static const Operators registered = [] {
    Operators found;
    add_above_autograd(found);
    add_below_autograd<_adaptive_avg_pool2d, _adaptive_avg_pool2d_backward, _adaptive_avg_pool3d,
                       _adaptive_avg_pool3d_backward, adaptive_max_pool2d, adaptive_max_pool2d_backward,
                       adaptive_max_pool3d, adaptive_max_pool3d_backward, avg_pool2d, avg_pool2d_backward,
                       avg_pool3d, avg_pool3d_backward, max_pool2d_with_indices,
                       max_pool2d_with_indices_backward, max_pool3d_with_indices,
                       max_pool3d_with_indices_backward, max_unpool2d, max_unpool3d, copy_, pixel_shuffle,
                       pixel_unshuffle, channel_shuffle, sum_dim_IntList, mean_dim, amax, amin, max_dim,
                       min_dim, argmax, argmin, linalg_vector_norm, logsumexp, aminmax, var_correction,
                       std_correction, var_mean_correction, std_mean_correction, native_batch_norm,
                       native_batch_norm_backward, _native_batch_norm_legit, cudnn_batch_norm,
                       cudnn_batch_norm_backward, native_group_norm, native_group_norm_backward>(found);
    return found;
  }();
  return registered;
}

}  // namespace tilewright
