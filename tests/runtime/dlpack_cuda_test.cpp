#include <dlpack/dlpack.h>

#include <chrono>
#include <optional>

#include "backends/cuda/spin.h"
#include "reprise/cuda.h"
#include "reprise/dlpack.h"
#include "tests/runtime/fixtures.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

// Work that is not ordered after this long a delay overtakes it.
constexpr std::chrono::milliseconds kDelay{50};
constexpr std::size_t kBytes = 2 * sizeof(float);

// `theirs_` stands for another framework's stream.
class CudaDlpack : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped()) return;
    device_.emplace(Device::open("cuda"));
    owned_.emplace(device_->make_stream());
    ours_ = cuda::stream(device_->compute_stream());
    theirs_ = cuda::stream(*owned_);
    ones_ = row(*device_, {1, 1});
    zeros_ = row(*device_, {0, 0});
    cuda::spin(theirs_, {});  // Loading a kernel may wait for all streams.
    device_->wait();
  }

  static void copy_late(cudaStream_t stream, void* to, const void* from) {
    cuda::spin(stream, kDelay);
    copy(stream, to, from);
  }

  static void copy(cudaStream_t stream, void* to, const void* from) {
    EXPECT_EQ(cudaMemcpyAsync(to, from, kBytes, cudaMemcpyDefault, stream), cudaSuccess);
  }

  [[nodiscard]] const Device& device() const { return *device_; }
  [[nodiscard]] cudaStream_t ours() const { return ours_; }
  [[nodiscard]] cudaStream_t theirs() const { return theirs_; }
  [[nodiscard]] const Tensor& ones() const { return ones_; }
  [[nodiscard]] const Tensor& zeros() const { return zeros_; }

 private:
  std::optional<Device> device_;
  std::optional<Stream> owned_;
  cudaStream_t ours_ = nullptr;
  cudaStream_t theirs_ = nullptr;
  Tensor ones_;
  Tensor zeros_;
};

TEST_F(CudaDlpack, AnImportWaitsForItsProducer) {
  copy_late(theirs(), zeros().data(), ones().data());
  EXPECT_EQ(from_dlpack(device(), to_dlpack(zeros()), cuda::lend(theirs())).to_vector(),
            (Floats{1, 1}));
  device().wait();
}

TEST_F(CudaDlpack, AConsumerWaitsForTheWorkSoFar) {
  const Tensor seen = row(device(), {5, 5});
  device().wait();
  copy_late(ours(), zeros().data(), ones().data());
  DLManagedTensorVersioned* const lent = to_dlpack(zeros(), cuda::lend(theirs()));
  copy(theirs(), seen.data(), lent->dl_tensor.data);
  lent->deleter(lent);
  EXPECT_EQ(seen.to_vector(), (Floats{1, 1}));
}

TEST_F(CudaDlpack, LentMemoryIsNotUsedAgainWhileItsConsumerReadsIt) {
  const Tensor seen = row(device(), {5, 5});
  DLManagedTensorVersioned* const lent = to_dlpack(ones(), cuda::lend(theirs()));
  copy_late(theirs(), seen.data(), lent->dl_tensor.data);
  lent->deleter(lent);
  copy(ours(), ones().data(), zeros().data());
  ASSERT_EQ(cudaStreamSynchronize(theirs()), cudaSuccess);
  EXPECT_EQ(seen.to_vector(), (Floats{1, 1}));
}

TEST_F(CudaDlpack, ManagedMemoryBelongsToTheGpuThatCudaNames) {
  const Device last = Device::open(to_string(list_devices().back().id));
  const Reservation memory = last.reserve(sizeof(float), {.space = Space::unified});
  DLManagedTensor foreign{.dl_tensor = {.data = memory.bytes().data(),
                                        .device = {kDLCUDAManaged, 0},
                                        .dtype = {kDLFloat, 32, 1}}};
  EXPECT_EQ(from_dlpack(last, &foreign).data(), memory.bytes().data());
}

TEST_F(CudaDlpack, TheDeleterComesAfterTheWorkOnAnImport) {
  struct Watch {
    std::optional<Event> last_use;
    std::optional<bool> done_at_deletion;
  } watch;
  DLManagedTensorVersioned* const described = to_dlpack(ones());
  DLManagedTensorVersioned foreign = *described;
  foreign.manager_ctx = &watch;
  foreign.deleter = [](DLManagedTensorVersioned* self) {
    Watch& seen = *static_cast<Watch*>(self->manager_ctx);
    seen.done_at_deletion = seen.last_use->done();
  };
  {
    const Tensor imported = from_dlpack(device(), &foreign);
    copy_late(ours(), zeros().data(), imported.data());
    watch.last_use = device().compute_stream().record();
  }
  device().wait();
  EXPECT_EQ(watch.done_at_deletion, true);
  described->deleter(described);
}

}  // namespace
}  // namespace reprise::test
