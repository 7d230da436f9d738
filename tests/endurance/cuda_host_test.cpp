// Reprise beside a host that uses CUDA for work of its own.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <future>
#include <thread>
#include <utility>

#include "backends/cuda/owned.h"
#include "reprise/cuda.h"
#include "tests/endurance/job.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using GpuHost = OnGpu;
// Under compute-sanitizer, and only there, closing a device breaks other threads' captures.
using ApartGpuHost = OnGpu;
using HostStream = cuda::Owned<cudaStream_t, cudaStreamDestroy>;

constexpr std::size_t kBytes = 4096;

void ok(cudaError_t status, SourceLine where = SourceLine::current()) {
  EXPECT_EQ(status, cudaSuccess) << cudaGetErrorName(status) << " at line " << where.line();
}

HostStream host_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, flags));
  return HostStream(stream);
}

cuda::Owned<void*, cudaFree> host_block() {
  void* block = nullptr;
  ok(cudaMalloc(&block, kBytes));
  return cuda::Owned<void*, cudaFree>(block);
}

void expect_filled(const void* block, unsigned char value) {
  std::vector<unsigned char> bytes(kBytes);
  ok(cudaMemcpy(bytes.data(), block, kBytes, cudaMemcpyDeviceToHost));
  EXPECT_TRUE(bytes == std::vector(kBytes, value));
}

// Allocates, works and waits on a stream of each kind.
void do_host_work(unsigned char value) {
  const HostStream blocking = host_stream(cudaStreamDefault);
  const HostStream independent = host_stream(cudaStreamNonBlocking);
  for (cudaStream_t stream :
       {blocking.get(), independent.get(), cudaStreamLegacy, cudaStreamPerThread}) {
    const auto block = host_block();
    ok(cudaMemsetAsync(block.get(), ++value, kBytes, stream));
    ok(cudaStreamSynchronize(stream));
    expect_filled(block.get(), value);
  }
  ok(cudaGetLastError());
}

/// A step that does `interruption` on another thread, in the middle of its first capture.
Program interrupted_step(const Device& device, std::function<void()> interruption) {
  const auto once = std::make_shared<std::packaged_task<void()>>(std::move(interruption));
  return device.record([once](const Tensor& x) {
    const Tensor y = x + 1;
    x.device().exec("interrupted", {.reads = {y}, .capturable = true}, [once](Context&) {
      if (once->valid()) std::jthread(std::move(*once)).join();
    });
    return y * 2;
  });
}

TEST_F(ApartGpuHost, WorksBesideThreadsThatTrain) {
  std::atomic<int> rounds = 0;
  std::jthread host([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && !HasFailure()) {
      do_host_work(static_cast<unsigned char>(++rounds));
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  const Device own = Device::open("cuda", {.deterministic = true});
  const Device lent =
      Device::open("cuda", {.compute_stream = cuda::lend(cudaStreamLegacy), .deterministic = true});
  std::array<Floats, 3> results;
  at_once(3, [&](int number) {
    results.at(number) = run_job(number < 2 ? own : lent, {.number = number});
  });
  host = {};
  EXPECT_GT(rounds, 1);
  for (int number = 0; number < 3; ++number) {
    EXPECT_EQ(results.at(number), run_job(own, {.number = number})) << "job " << number;
  }
}

TEST_F(GpuHost, WorksInTheMiddleOfACapture) {
  const Device device = Device::open("cuda");
  bool worked = false;
  Program step = interrupted_step(device, [&] {
    do_host_work(0);
    worked = true;
  });
  EXPECT_EQ(step(full(device, {}, 2)).item(), 6);
  EXPECT_TRUE(worked);
}

// CUDA allows no wait for the whole GPU while any thread captures.
TEST_F(GpuHost, WaitingForTheWholeGpuInACaptureFailsOnlyThatCall) {
  const Device device = Device::open("cuda");
  cudaError_t status = cudaSuccess;
  Program step = interrupted_step(device, [&] { status = cudaDeviceSynchronize(); });
  const Tensor x = full(device, {}, 2);
  EXPECT_THROW(step(x), Error);
  EXPECT_EQ(status, cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(step(x).item(), 6);
  ok(cudaDeviceSynchronize());
  EXPECT_EQ(step(x).item(), 6);
}

/// Another thread opens a device, does a job and closes it, all within one capture of the host.
void capture_around_job(cudaStreamCaptureMode mode, int number) {
  const HostStream stream = host_stream(cudaStreamNonBlocking);
  const auto block = host_block();
  ok(cudaStreamBeginCapture(stream.get(), mode));
  ok(cudaMemsetAsync(block.get(), 9, kBytes, stream.get()));
  bool broken = false;
  const auto check_capture = [&](const char* part) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    ok(cudaStreamIsCapturing(stream.get(), &status));
    if (status == cudaStreamCaptureStatusActive || std::exchange(broken, true)) return;
    ADD_FAILURE() << "the capture was broken by " << part;
  };
  at_once(1, [&](int) {
    (void)run_job(Device::open("cuda", {.cache_folder = ""}),
                  {.number = number, .after = check_capture});
    check_capture("closing the device");
  });

  cudaGraph_t graph = nullptr;
  ok(cudaStreamEndCapture(stream.get(), &graph));
  const cuda::Owned<cudaGraph_t, cudaGraphDestroy> graph_owner(graph);
  ASSERT_NE(graph, nullptr);
  cudaGraphExec_t replay = nullptr;
  ok(cudaGraphInstantiate(&replay, graph));
  const cuda::Owned<cudaGraphExec_t, cudaGraphExecDestroy> replay_owner(replay);
  ok(cudaGraphLaunch(replay, stream.get()));
  ok(cudaStreamSynchronize(stream.get()));
  expect_filled(block.get(), 9);
}

// Reprise's own captures are of this mode. Only a wait for the whole GPU breaks one from outside.
TEST_F(ApartGpuHost, KeepsAThreadLocalCaptureWhileAnotherThreadTrains) {
  capture_around_job(cudaStreamCaptureModeThreadLocal, JobOptions::kTraced);
}

// In this mode, which is PyTorch's default, an allocation or a wait in any thread breaks it too.
TEST_F(ApartGpuHost, KeepsAGlobalCaptureWhileAnotherThreadTrains) {
  capture_around_job(cudaStreamCaptureModeGlobal, 1);
}

TEST_F(ApartGpuHost, KeepsAGlobalCaptureWhileAnotherThreadTracesKernels) {
  capture_around_job(cudaStreamCaptureModeGlobal, JobOptions::kTraced);
}

TEST_F(GpuHost, GetsAHandleAsGoodAsNewFromADeviceThatHasEnded) {
  cublasHandle_t first = nullptr;
  Device::open("cuda", {.tf32 = true}).exec("spoil", {}, [&](Context& context) {
    first = cuda::cublas(context);
    EXPECT_EQ(cublasSetPointerMode(first, CUBLAS_POINTER_MODE_DEVICE), CUBLAS_STATUS_SUCCESS);
  });
  // Earlier tests may have left other handles idle.
  bool met = false;
  for (std::vector<Device> devices; !met && devices.size() < 64;) {
    devices.emplace_back(Device::open("cuda", {.scratch = ScratchSize::none()}))
        .exec("check", {}, [&](Context& context) {
          met = cuda::cublas(context) == first;
          cublasMath_t math{};
          cublasPointerMode_t pointers{};
          cudaStream_t stream = nullptr;
          cublasGetMathMode(cuda::cublas(context), &math);
          cublasGetPointerMode(cuda::cublas(context), &pointers);
          cublasGetStream(cuda::cublas(context), &stream);
          EXPECT_EQ(math, CUBLAS_DEFAULT_MATH);
          EXPECT_EQ(pointers, CUBLAS_POINTER_MODE_HOST);
          EXPECT_EQ(stream, cuda::stream(context));
        });
  }
  EXPECT_TRUE(met);
}

// The idle handles of the first context must not serve the second.
[[noreturn]] void multiply_around_a_reset() {
  const auto multiply = [] {
    const Tensor ones = full(Device::open("cuda"), {64, 64}, 1);
    return matmul(ones, ones).to_vector() == Floats(64 * 64, 64);
  };
  std::_Exit(multiply() && cudaDeviceReset() == cudaSuccess && multiply() ? 0 : 1);
}

TEST_F(ApartGpuHost, MayResetAGpuOnWhichNoDeviceIsOpen) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(multiply_around_a_reset(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace reprise::test
