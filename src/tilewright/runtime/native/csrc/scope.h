// The scope of an accelerated model: its forward pass, and the backward of the nodes that it recorded.
#pragma once

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>

#include "plan.h"

namespace tilewright {

class Scope {
 public:
  // Gives whether the thread was inside before.
  static bool set(bool inside) {
    if (inside == is_inside_) return inside;
    is_inside_ = inside;
    if (inside) {
      first_ = at::sequence_number::peek();
    } else if (at::sequence_number::peek() > first_) {
      Span& span = spans_[next_++ % kSpans];
      span.thread = at::RecordFunction::currentThreadId();
      span.first = first_;
      span.end = at::sequence_number::peek();
    }
    return !inside;
  }

  static bool is_active() {
    if (is_inside_) return true;
    auto node = next_ ? torch::autograd::get_current_node() : nullptr;
    return node && std::any_of(spans_, spans_ + kSpans, [&](const Span& span) {
             return span.thread == node->thread_id() && span.first <= node->sequence_nr() &&
                    node->sequence_nr() < span.end;
           });
  }

 private:
  // The nodes that one forward pass recorded. A span that is overwritten only leaves its gradient to PyTorch.
  struct Span {
    std::atomic<uint64_t> thread, first, end;
  };
  static constexpr int kSpans = 128;

  static inline Span spans_[kSpans];
  static inline Counter next_{0};
  static inline thread_local bool is_inside_ = false;
  static inline thread_local uint64_t first_ = 0;
};

}  // namespace tilewright
