#include "backends/cuda/allocators.h"

#include <optional>
#include <string_view>
#include <utility>

#include "backends/cuda/check.h"
#include "backends/cuda/relaxed_capture.h"
#include "backends/host_memory.h"
#include "memory/teardown.h"

namespace reprise::cuda {
namespace {

memory::Capacity current_gpu_capacity() {
  memory::Capacity capacity;
  check(cudaMemGetInfo(&capacity.free_bytes, &capacity.total_bytes), "cudaMemGetInfo");
  return capacity;
}

// It works on the current GPU.
class RuntimeAllocator final : public Allocator {
 public:
  explicit RuntimeAllocator(Space space) : space_(space) {}

  void* allocate(std::size_t bytes) override {
    // CUDA does not refuse more unified memory than there is, and using it can hang the GPU. Too
    // much pinned memory starves the host likewise.
    const bool pinned = space_ == Space::pinned;
    if (bytes > (pinned ? cpu::host_capacity() : current_gpu_capacity()).free_bytes) return nullptr;
    void* pointer = nullptr;
    const auto result = [&](cudaError_t status, std::string_view call) -> void* {
      if (!succeeded(status) && status == cudaErrorMemoryAllocation) return nullptr;
      check(status, call);
      return pointer;
    };
    if (pinned) {
      return result(cudaHostAlloc(&pointer, bytes, cudaHostAllocPortable), "cudaHostAlloc");
    }
    if (space_ == Space::device) return result(cudaMalloc(&pointer, bytes), "cudaMalloc");
    return result(cudaMallocManaged(&pointer, bytes), "cudaMallocManaged");
  }

  void deallocate(void* pointer, std::size_t) noexcept override {
    if (space_ == Space::pinned) {
      warn_on_failure(cudaFreeHost(pointer), "cudaFreeHost");
    } else {
      warn_on_failure(cudaFree(pointer), "cudaFree");
    }
  }

 private:
  Space space_;
};

// Calls another allocator with its GPU current, and without harm to a capture.
class AllocatorOnGpu final : public Allocator {
 public:
  AllocatorOnGpu(DeviceId gpu, std::shared_ptr<Allocator> inner)
      : gpu_(gpu), inner_(std::move(inner)) {}

  void* allocate(std::size_t bytes) override {
    const DeviceScope scope(gpu_);
    const RelaxedCapture relaxed;
    return inner_->allocate(bytes);
  }

  void deallocate(void* pointer, std::size_t bytes) noexcept override {
    std::optional<DeviceScope> scope;
    memory::without_throwing("choosing a GPU", [&] { scope.emplace(gpu_); });
    const RelaxedCapture relaxed;
    inner_->deallocate(pointer, bytes);
  }

 private:
  DeviceId gpu_;
  std::shared_ptr<Allocator> inner_;
};

}  // namespace

memory::Sources memory_sources(DeviceId gpu, std::shared_ptr<Allocator> lent) {
  const auto gpu_capacity = [gpu] {
    const DeviceScope scope(gpu);
    const RelaxedCapture relaxed;
    return current_gpu_capacity();
  };
  const auto own = [gpu](Space space) {
    return std::make_shared<AllocatorOnGpu>(gpu, std::make_shared<RuntimeAllocator>(space));
  };
  return {.device = {.allocator = lent ? std::make_shared<AllocatorOnGpu>(gpu, std::move(lent))
                                       : own(Space::device),
                     .capacity = gpu_capacity},
          .unified = {.allocator = own(Space::unified), .capacity = gpu_capacity},
          .pinned = {.allocator = own(Space::pinned), .capacity = cpu::host_capacity}};
}

}  // namespace reprise::cuda
