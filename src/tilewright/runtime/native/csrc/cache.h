// The cache of plans, its keys, and the tests that a call must pass to have one.
#pragma once

#include <ATen/Context.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <pthread.h>

#include <mutex>
#include <unordered_map>

#include "plan.h"

namespace tilewright {

// Whether no tracer, dispatch mode or torch.func transform is watching this thread.
inline bool is_unwatched() {
  return (c10::impl::tls_local_dispatch_key_set().included_ - c10::default_included_set).empty();
}

// Whether a tensor is dense memory on the CPU or an NVIDIA GPU, with no wrapper and no lazy flag.
inline bool is_plain(const Tensor& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet plain({DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::ADInplaceOrView,
                                       DispatchKey::AutogradFunctionality, DispatchKey::AutocastCPU,
                                       DispatchKey::AutocastCUDA});
  return tensor.defined() && !(tensor.key_set().raw_repr() & ~plain.raw_repr()) && tensor.has_storage() &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

template <class Item>
bool is_given(const std::optional<Item>& item) {
  return item.has_value();
}
inline bool is_given(const std::optional<Tensor>& tensor) { return tensor && tensor->defined(); }

// All that a plan depends on, as bytes. Lists hold their length, so no two calls have the same bytes.
class Key {
 public:
  std::string_view bytes() const { return {reinterpret_cast<const char*>(words_.data()), 8 * words_.size()}; }

  void add(std::integral auto number) { words_.push_back(number); }
  void add(double number) { add(std::bit_cast<int64_t>(number)); }
  void add(at::ScalarType dtype) { add(int64_t(dtype)); }
  void add(const c10::SymInt& number) { add(number.expect_int()); }
  void add(const at::Scalar& number) { add(number.toDouble()); }
  void add(at::OptionalIntArrayRef list) { add(list.has_value() ? std::optional(*list) : std::nullopt); }

  template <class Item>
  void add(c10::ArrayRef<Item> list) {
    add(int64_t(list.size()));
    for (const Item& each : list) add(each);
  }

  template <size_t kCount>
  void add(std::array<bool, kCount> flags) {
    add(c10::ArrayRef<bool>(flags));
  }

  template <class Item>
  void add(const std::optional<Item>& item) {
    add(is_given(item));
    if (is_given(item)) add(*item);
  }

  void add(const Tensor& tensor) {
    uintptr_t address = uintptr_t(tensor.const_data_ptr());
    add(int64_t(tensor.scalar_type()) << 32 | int64_t(tensor.get_device() + 1) << 8 |
        (address ? address & 15 : 16));
    add(tensor.sizes());
    words_.append(tensor.strides().begin(), tensor.strides().end());
  }

 private:
  c10::SmallVector<int64_t, 64> words_;
};

// An argument as Python's planners get it. A tensor becomes a tuple, which no function mode can intercept.
template <class Item>
py::object to_python(const Item& item) {
  return py::cast(item);
}
inline py::object to_python(const c10::SymInt& number) { return py::cast(number.expect_int()); }
inline py::object to_python(const at::Scalar& number) { return py::cast(number.toDouble()); }
inline py::object to_python(const Tensor& tensor);

template <class Item>
py::object to_python(c10::ArrayRef<Item> items) {
  py::list list;
  for (const Item& each : items) list.append(to_python(each));
  return list;
}
inline py::object to_python(at::OptionalIntArrayRef list) { return list ? to_python(*list) : py::none(); }

template <class Item>
py::object to_python(const std::optional<Item>& item) {
  return item ? to_python(*item) : py::none();
}

inline py::object to_python(const Tensor& tensor) {
  if (!tensor.defined()) return py::none();
  return py::make_tuple(to_python(tensor.sizes()), to_python(tensor.strides()), tensor.scalar_type(),
                        tensor.get_device(), uintptr_t(tensor.const_data_ptr()));
}

class Cache {
 public:
  // Planning takes far longer than a call gains. Past this many plans, a key must come back to get one.
  static constexpr int64_t kEagerPlans = 1024, kSightings = 3;
  // Calls that differ only in their floats get this many plans. A momentum may change at every step.
  static constexpr int64_t kPlansPerShape = 8;
  static constexpr size_t kMaxEntries = 8192;

  struct Entry {
    std::shared_ptr<const Plan> plan;
    int64_t sightings = 0;
  };

  static Cache& get() {
    static Cache* cache = [] {  // never destroyed, since threads may outlive the process's exit handlers
      auto unlock = [] { get().mutex_.unlock(); };
      pthread_atfork([] { get().mutex_.lock(); }, unlock, unlock);
      return new Cache;
    }();
    return *cache;
  }

  Entry find(const Key& key) {
    Entries dropped;  // outside the lock, since dropping a plan takes the GIL
    std::lock_guard lock(mutex_);
    auto found = entries_.find(key.bytes());
    if (found == entries_.end()) {
      if (entries_.size() >= kMaxEntries) dropped.swap(entries_);
      found = entries_.emplace(key.bytes(), Entry{}).first;
    }
    ++found->second.sightings;
    return found->second;
  }

  bool is_worth_planning(const Entry& entry) const {
    return planned_ < kEagerPlans || entry.sightings >= kSightings;
  }

  void store(const Key& key, std::shared_ptr<const Plan> plan) {
    std::lock_guard lock(mutex_);
    entries_[std::string(key.bytes())].plan.swap(plan);
    ++planned_;
  }

  void forget_unplanned(const Key& key) {
    std::lock_guard lock(mutex_);
    auto found = entries_.find(key.bytes());
    if (found != entries_.end() && !found->second.plan) entries_.erase(found);
  }

  void clear() {
    Entries dropped;
    std::lock_guard lock(mutex_);
    dropped.swap(entries_);
    planned_ = 0;
  }

  size_t size() {
    std::lock_guard lock(mutex_);
    return entries_.size();
  }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  using Entries = std::unordered_map<std::string, Entry, Hash, std::equal_to<>>;

  std::mutex mutex_;  // its holder never waits for the GIL
  Entries entries_;
  Counter planned_{0};
};

}  // namespace tilewright
