#include "reprise/cuda.h"

#include <cudaTypedefs.h>
#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <chrono>
#include <future>
#include <optional>
#include <thread>

#include "backends/cuda/library_check.h"
#include "backends/cuda/owned.h"
#include "backends/cuda/stream.h"
#include "device/device_state.h"
#include "tests/device/bytes.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using namespace std::chrono_literals;
using Cuda = OnGpu;

void ok(cudaError_t status) {
  cuda::check(status, "the test's own call");
}

/// Holds up a stream until it is opened. If the host waits for that stream first, the gate gives
/// way after some seconds and fails the test.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) {
    ok(cudaLaunchHostFunc(
        stream,
        [](void* data) {
          auto& gate = *static_cast<Gate*>(data);
          const bool in_time = gate.opened_.wait_for(3s) == std::future_status::ready;
          std::promise(std::move(gate.leave_)).set_value(in_time);
        },
        this));
  }
  explicit Gate(const Stream& stream) : Gate(cuda::stream(stream)) {}
  ~Gate() { open(); }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  void open() {
    if (!left_.valid()) return;
    open_.set_value();
    EXPECT_TRUE(left_.get()) << "the host waited for a stream that was held up";
  }

 private:
  std::promise<void> open_;
  std::promise<bool> leave_;
  std::future<void> opened_ = open_.get_future();
  std::future<bool> left_ = leave_.get_future();
};

/// Whether `stream` is still busy after it had ample time to run what it holds.
bool is_held_up(const Stream& stream) {
  const Event end = stream.record();
  std::this_thread::sleep_for(5ms);
  return !end.done();
}

/// A block of device memory. Its first copy allocates the staging, which a gate must not meet.
Reservation filled(const Device& device, const Bytes& values) {
  Reservation block = device.reserve(values.size());
  device.copy(block.bytes(), values);
  return block;
}

cuda::Owned<cudaStream_t, cudaStreamDestroy> host_stream() {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return cuda::Owned<cudaStream_t, cudaStreamDestroy>(stream);
}

TEST(CudaErrors, NameTheCallAndQuoteTheLibrary) {
  EXPECT_THAT([] { cuda::check(cudaErrorInvalidValue, "one"); },
              fails_with<BackendError>("one", "invalid argument"));
  EXPECT_THAT([] { cuda::check(CUBLAS_STATUS_NOT_SUPPORTED, "two"); },
              fails_with<BackendError>("two", "CUBLAS_STATUS_NOT_SUPPORTED"));
  EXPECT_THAT([] { cuda::check(CURAND_STATUS_OUT_OF_RANGE, "three"); },
              fails_with<BackendError>("three", "out of range"));
  EXPECT_THAT([] { cuda::check(CUDNN_STATUS_BAD_PARAM, "four"); },
              fails_with<BackendError>("four", "CUDNN_STATUS_BAD_PARAM"));
  EXPECT_THROW((void)cuda::stream(Device::open("cpu").compute_stream()), InvalidArgument);
}

TEST_F(Cuda, OwnStreamsDoNotMeetTheDefaultStream) {
  unsigned flags = 0;
  ok(cudaStreamGetFlags(cuda::stream(Device::open("cuda").compute_stream()), &flags));
  EXPECT_EQ(flags, unsigned{cudaStreamNonBlocking});
}

TEST_F(Cuda, ALentStreamOrdersTheWorkAndIsNotDestroyed) {
  const auto own = host_stream();
  for (cudaStream_t lent : {own.get(), cudaStream_t{}, cudaStreamLegacy}) {
    const Device owner = Device::open("cuda");
    {
      const Device device =
          Device::open("cuda", {.compute_stream = cuda::lend(lent), .share_pool_with = &owner});
      EXPECT_EQ(cuda::stream(device.compute_stream()), lent);
      EXPECT_NE(cuda::stream(device.copy_stream()), lent);
      const Reservation block = filled(device, Bytes(64));
      ok(cudaMemsetAsync(block.data(), 7, 64, lent));
      EXPECT_EQ(downloaded(device, block.bytes()), Bytes(64, std::byte{7}));
    }
    ok(cudaStreamSynchronize(lent));
  }
  EXPECT_THROW((void)Device::open("cuda", {.compute_stream = cuda::lend(cudaStreamPerThread)}),
               InvalidArgument);
}

TEST_F(Cuda, ASharedPoolForgetsALentStreamWithItsDevice) {
  const Device owner = Device::open("cuda");
  const void* address = nullptr;
  {
    const auto lent = host_stream();
    const Device guest =
        Device::open("cuda", {.compute_stream = cuda::lend(lent.get()), .share_pool_with = &owner});
    address = guest.reserve(4 * kMiB).data();
  }
  EXPECT_EQ(owner.reserve(4 * kMiB).data(), address);
  owner.release_idle_memory();
  EXPECT_EQ(owner.memory().pool_bytes, 0U);
}

TEST_F(Cuda, ALentAllocatorBacksThePoolAndGetsEverythingBack) {
  struct Counting : Allocator {
    void* allocate(std::size_t bytes) override {
      void* pointer = nullptr;
      ok(cudaMalloc(&pointer, bytes));
      held += bytes;
      return pointer;
    }
    void deallocate(void* pointer, std::size_t bytes) noexcept override {
      if (cudaFree(pointer) == cudaSuccess) held -= bytes;
    }
    std::size_t held = 0;
  };
  const auto allocator = std::make_shared<Counting>();
  Reservation block = filled(Device::open("cuda", {.allocator = allocator}), Bytes(100));
  EXPECT_EQ(allocator->held, 2 * kMiB);
  block.release();
  EXPECT_EQ(allocator->held, 0U);
}

TEST_F(Cuda, TheCurrentDeviceIsLeftAloneAndCopiesCrossBetweenDevices) {
  const DeviceId last = list_devices().back().id;
  const Device near = Device::open("cuda:0");
  const Device far = Device::open(to_string(last));
  const Bytes values = random_bytes(1000, 1);
  const Reservation here = filled(near, values);
  const Reservation there = far.reserve(values.size());
  far.copy(there.bytes(), here.bytes(), {.blocking = false});
  near.compute_stream().wait_for(far.compute_stream());
  EXPECT_EQ(downloaded(near, there.bytes()), values);
  EXPECT_EQ(device_of(there.data()), last);
  int current = -1;
  {
    const DeviceScope scope(last);
    ok(cudaGetDevice(&current));
    EXPECT_EQ(current, last.index);
  }
  ok(cudaGetDevice(&current));
  EXPECT_EQ(current, 0);
  EXPECT_EQ(std::async(std::launch::async, device_of, there.data()).get(), last);
}

TEST_F(Cuda, StreamsEventsPoolsAndMemoryOfOtherHardwareAreRefused) {
  const Device gpu = Device::open("cuda");
  const Device cpu = Device::open("cpu");
  const Reservation block = gpu.reserve(8);
  EXPECT_THAT([&] { (void)downloaded(cpu, block.bytes()); },
              fails_with<InvalidArgument>("source", "cuda:0"));
  EXPECT_THAT([&] { (void)gpu.reserve(8, {.stream = &cpu.compute_stream()}); },
              fails_with<InvalidArgument>("cpu", "cuda:0"));
  EXPECT_THROW((void)Device::open("cuda", {.share_pool_with = &cpu}), InvalidArgument);
  EXPECT_THROW((void)gpu.compute_stream().record().since(cpu.compute_stream().record()),
               InvalidArgument);
}

TEST_F(Cuda, AHostBufferIsFreeAtOnceWhileItsStreamIsHeldUp) {
  constexpr std::size_t kBatch = 400'000;
  const Device device = Device::open("cuda");
  const Reservation block = filled(device, Bytes(8 * kBatch));
  const Reservation pinned = device.reserve(kBatch, {.space = Space::pinned});
  const Bytes values = random_bytes(8 * kBatch, 1);
  Bytes ordinary(kBatch);
  const std::size_t allocations = device.memory().allocation_count;
  Gate gate(device.compute_stream());
  for (std::size_t step = 0; step < 8; ++step) {
    const std::span<std::byte> buffer = step % 2 == 0 ? pinned.bytes() : ordinary;
    const std::span<std::byte> to = block.bytes().subspan(step * kBatch, kBatch);
    std::ranges::copy(std::span(values).subspan(step * kBatch, kBatch), buffer.begin());
    device.copy(to.first(4), buffer.first(4), {.blocking = false});
    device.copy(to.subspan(4), buffer.subspan(4), {.blocking = false});
    std::ranges::fill(buffer, std::byte{});
  }
  gate.open();
  EXPECT_TRUE(downloaded(device, block.bytes()) == values);
  EXPECT_EQ(device.memory().allocation_count, allocations);
}

TEST_F(Cuda, ABorrowedSourceIsReadInStreamOrder) {
  const Device device = Device::open("cuda");
  const Reservation block = filled(device, Bytes(kMiB));
  const Reservation pinned = device.reserve(kMiB, {.space = Space::pinned});
  std::ranges::fill(pinned.bytes(), std::byte{1});
  Gate gate(device.compute_stream());
  device.copy(block.bytes(), pinned.bytes(), {.blocking = false, .borrow_source = true});
  std::ranges::fill(pinned.bytes(), std::byte{2});
  gate.open();
  EXPECT_TRUE(downloaded(device, block.bytes()) == Bytes(kMiB, std::byte{2}));
}

TEST_F(Cuda, AnUploadSeesAnEarlierDownloadIntoItsSourceByAnyDevice) {
  const Device source = Device::open("cuda");
  for (const Device& target : {source, Device::open("cuda")}) {
    const Bytes values = random_bytes(1000, target == source ? 1 : 2);
    const Reservation from = filled(source, values);
    const Reservation to = filled(target, Bytes(1000));
    const Reservation pinned = source.reserve(1000, {.space = Space::pinned});
    {
      Gate gate(source.compute_stream());
      source.copy(pinned.bytes(), from.bytes(), {.blocking = false});
      target.compute_stream().wait_for(source.compute_stream());
      const std::jthread opener([&] {
        std::this_thread::sleep_for(10ms);
        gate.open();
      });
      target.copy(to.bytes(), pinned.bytes(), {.blocking = false});
    }
    EXPECT_EQ(downloaded(target, to.bytes()), values);
  }
}

TEST_F(Cuda, EachWaitingStreamFollowsEachAwaitedOne) {
  const Device device = Device::open("cuda");
  const std::array awaited{&device.alternate_stream(0), &device.alternate_stream(1)};
  const std::array waiting{&device.copy_stream(), &device.communication_stream()};
  for (const Stream* slow : awaited) {
    Gate gate(*slow);
    wait_for_streams(waiting, awaited);
    for (const Stream* stream : waiting) EXPECT_TRUE(is_held_up(*stream));
    gate.open();
    device.wait();
  }
}

TEST_F(Cuda, WaitingCoversOwnStreamsAndNotTheHosts) {
  const Device device = Device::open("cuda");
  const Stream further = device.make_stream();
  const auto others = host_stream();
  Gate gate(further);
  const Event end = further.record();
  const std::jthread opener([&] {
    std::this_thread::sleep_for(10ms);
    gate.open();
  });
  wait_for_all_devices();
  EXPECT_TRUE(end.done());
  const Gate hosts(others.get());
  wait_for_all_devices();
}

TEST_F(Cuda, AReleasedBlockKeepsItsStreamsOrder) {
  const Device device = Device::open("cuda");
  const Stream& other = device.copy_stream();
  Reservation block = device.reserve(4 * kMiB);
  Reservation pinned = device.reserve(256, {.space = Space::pinned});
  const void* const address = block.data();
  const void* const pinned_address = pinned.data();
  Gate gate(device.compute_stream());
  block.release();
  EXPECT_EQ(device.reserve(4 * kMiB, {.stream = &other}).data(), address);
  EXPECT_TRUE(is_held_up(other));
  pinned.release();
  // More releases than a stream has events.
  for (int count = 0; count < 50; ++count) {
    EXPECT_NE(device.reserve(256, {.space = Space::pinned}).data(), pinned_address);
  }
  gate.open();
  device.wait();
  EXPECT_EQ(device.reserve(kMiB, {.space = Space::pinned}).data(), pinned_address);
}

TEST_F(Cuda, ACopyPastTheEndOfAnAllocationIsRefused) {
  const Device device = Device::open("cuda");
  const std::array blocks{device.reserve(2 * kMiB), device.reserve(2 * kMiB),
                          device.reserve(2 * kMiB, {.space = Space::unified})};
  for (const Reservation& block : blocks) {
    EXPECT_THAT([&] { device.copy({&block.bytes().back(), 2}, Bytes(2)); },
                fails_with<InvalidArgument>("destination", "ends after 1"));
  }
}

template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* address = nullptr;
  ok(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault));
  ASSERT_EQ(reinterpret_cast<Function>(address)(arguments...), CUDA_SUCCESS) << name;
}

TEST_F(Cuda, ACopyMaySpanSeveralMappingsOfVirtualMemory) {
  constexpr std::size_t kPage = 2 * kMiB;
  const Device device = Device::open("cuda");
  ok(cudaSetDevice(0));
  const CUmemLocation gpu{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0};
  const CUmemAllocationProp kind{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = gpu};
  const CUmemAccessDesc access{.location = gpu, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  call_driver<PFN_cuMemAddressReserve_v10020>("cuMemAddressReserve", &base, 2 * kPage, 0, 0, 0);
  for (const CUdeviceptr page : {base, base + kPage}) {
    CUmemGenericAllocationHandle handle = 0;
    call_driver<PFN_cuMemCreate_v10020>("cuMemCreate", &handle, kPage, &kind, 0);
    call_driver<PFN_cuMemMap_v10020>("cuMemMap", page, kPage, 0, handle, 0);
    call_driver<PFN_cuMemRelease_v10020>("cuMemRelease", handle);
  }
  call_driver<PFN_cuMemSetAccess_v10020>("cuMemSetAccess", base, 2 * kPage, &access, 1);
  const std::span across(std::bit_cast<std::byte*>(base + kPage - 50), 100);
  device.copy(across, random_bytes(100, 1));
  EXPECT_EQ(downloaded(device, across), random_bytes(100, 1));
  for (const CUdeviceptr page : {base, base + kPage}) {
    call_driver<PFN_cuMemUnmap_v10020>("cuMemUnmap", page, kPage);
  }
  call_driver<PFN_cuMemAddressFree_v10020>("cuMemAddressFree", base, 2 * kPage);
}

TEST_F(Cuda, HandlesAreBoundToTheirStreamEvenIfMadeDuringItsCapture) {
  const Device device = Device::open("cuda", {.tf32 = true});
  const Reservation workspace = device.reserve(kMiB);
  cuda::CudaStream& stream = cuda::as_cuda(*device.copy_stream().impl());
  ok(cudaStreamBeginCapture(stream.native(), cudaStreamCaptureModeThreadLocal));
  cudaStream_t bound = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  EXPECT_NO_THROW(cublasGetStream(stream.cublas(workspace.bytes()), &bound));
  EXPECT_EQ(std::exchange(bound, nullptr), stream.native());
  EXPECT_NO_THROW(cublasGetMathMode(stream.cublas({}), &math));
  EXPECT_EQ(math, CUBLAS_TF32_TENSOR_OP_MATH);
  EXPECT_NO_THROW(cudnnGetStream(stream.cudnn(), &bound));
  EXPECT_EQ(bound, stream.native());
  EXPECT_NO_THROW((void)stream.cublas_lt());
  EXPECT_NO_THROW((void)stream.curand());
  EXPECT_THROW((void)downloaded(device, workspace.bytes(), &device.copy_stream()), InvalidState);
  cudaGraph_t graph = nullptr;
  ok(cudaStreamEndCapture(stream.native(), &graph));
  ok(cudaGraphDestroy(graph));
}

TEST_F(Cuda, EachStreamHasItsOwnRandomSequenceThatTheSeedStartsAgain) {
  const Device device = Device::open("cuda", {.seed = 5});
  const Reservation block = device.reserve(64);
  const auto draw = [&](const Stream& stream) {
    cuda::check(curandGenerate(cuda::as_cuda(*stream.impl()).curand(),
                               static_cast<unsigned*>(block.data()), 16),
                "curandGenerate");
    return downloaded(device, block.bytes(), &stream);
  };
  const Bytes first = draw(device.compute_stream());
  EXPECT_NE(draw(device.compute_stream()), first);
  EXPECT_NE(draw(device.copy_stream()), first);
  device.impl().set_seed(5);
  EXPECT_EQ(draw(device.compute_stream()), first);
  device.impl().set_seed(6);
  EXPECT_NE(draw(device.compute_stream()), first);
  EXPECT_EQ(draw(Device::open("cuda", {.seed = 5}).compute_stream()), first);
}

TEST_F(Cuda, SmallFillsKeepTheirOrderInAReplayWhoseTasksWaitForEachOtherByThemselves) {
  const Device device = Device::open("cuda");
  const DeviceScope scope(device.id());
  const Reservation memory = device.reserve(1000);
  cudaEvent_t made = nullptr;
  ok(cudaEventCreateWithFlags(&made, cudaEventDisableTiming));
  const cuda::Owned<cudaEvent_t, cudaEventDestroy> filled(made);
  std::vector<backend::Task> tasks(3);
  for (std::uint32_t i = 0; i < tasks.size(); ++i) {
    tasks[i].is_urgent = i == 2;
    if (i > 0) tasks[i].predecessors = {i - 1};
    tasks[i].enqueue = [&, i](backend::Stream& own) {
      cudaStream_t stream = cuda::as_cuda(own).native();
      if (i == 2) ok(cudaStreamWaitEvent(stream, filled.get()));
      ok(cudaMemsetAsync(memory.data(), static_cast<int>(i) + 1, 999 - 333 * std::size_t{i},
                         stream));
      if (i == 0) ok(cudaEventRecord(filled.get(), stream));
    };
  }
  const auto replay = device.impl().replayer().build(std::move(tasks), nullptr);
  replay->launch(*device.compute_stream().impl());
  device.wait();
  std::array<unsigned char, 999> bytes{};
  ok(cudaMemcpy(bytes.data(), memory.data(), bytes.size(), cudaMemcpyDeviceToHost));
  for (std::size_t i = 0; i < bytes.size(); ++i) ASSERT_EQ(bytes.at(i), 3 - i / 333) << i;
}

}  // namespace
}  // namespace reprise::test
