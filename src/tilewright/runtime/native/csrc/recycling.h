// Memory for large CPU results. As in backends/cpu/recycling.py, the last two freed blocks are kept, because
// faulting in fresh pages takes about as long as the kernel.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <atomic>

namespace tilewright {

// A block starts with its size, so a data pointer alone can free it. There is no lock, so a fork is safe.
class RecyclingAllocator final : public c10::Allocator {
 public:
  static constexpr size_t kMinBytes = 4 << 20;

  static RecyclingAllocator& get() {
    static auto* allocator = new RecyclingAllocator;  // tensors may outlive static objects
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    Header* block = take_spare(bytes);
    if (!block) {
      block = new (c10::alloc_cpu(sizeof(Header) + bytes)) Header{bytes};
      ask_for_huge_pages(block + 1, bytes);
    }
    c10::profiledCPUMemoryReporter().New(block + 1, bytes);
    return {block + 1, block + 1, &release, c10::DeviceType::CPU};
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  static constexpr size_t kMaxBytes = 128 << 20, kPage = 4096;
  struct alignas(64) Header {
    size_t bytes;
  };
  static inline std::atomic<Header*> newer{nullptr}, older{nullptr};

  static Header* take_spare(size_t bytes) {
    for (auto* slot : {&newer, &older}) {
      Header* block = slot->exchange(nullptr);
      if (block && block->bytes == bytes) return block;
      c10::free_cpu(slot->exchange(block));
    }
    return nullptr;
  }

  static void release(void* data) {
    c10::profiledCPUMemoryReporter().Delete(data);
    Header* block = static_cast<Header*>(data) - 1;
    if (kMinBytes <= block->bytes && block->bytes <= kMaxBytes) {
      block = newer.exchange(block);
      if (block) block = older.exchange(block);
    }
    c10::free_cpu(block);
  }

  // A refusal does no harm.
  static void ask_for_huge_pages(void* address, size_t bytes) {
    if (bytes >= kMinBytes)
      madvise((void*)((uintptr_t(address) + kPage - 1) & -kPage), bytes - kPage, MADV_HUGEPAGE);
  }
};

}  // namespace tilewright
