#include "reprise/cuda.h"

#include <gmock/gmock.h>

#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "backends/cuda/driver.h"
#include "reprise/reprise.h"
#include "tests/faults/child.h"
#include "tests/faults/training_run.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using CudaThreads = OnGpu;

TEST_F(CudaThreads, AFreshOneHasAContextWithinADeviceScope) {
  const Device device = Device::open("cuda:0");
  const auto context = [] {
    CUcontext current = nullptr;
    EXPECT_EQ(cuda::driver().get_context(&current), CUDA_SUCCESS);
    return current;
  };
  const DeviceScope here(device.id());
  std::jthread([&, expected = context()] {
    EXPECT_EQ(context(), nullptr);
    const DeviceScope there(device.id());
    EXPECT_NE(context(), nullptr);
    EXPECT_EQ(context(), expected);
  }).join();
}

using CudaCaptures = OnGpu;

TEST_F(CudaCaptures, AnAllocationOrAWaitOfCudasOwnIsNamedAndChangesNothing) {
  const Device device = Device::open("cuda");
  void* memory = nullptr;
  const std::vector<std::function<cudaError_t()>> mistakes{
      [&] { return cudaMalloc(&memory, 256); }, [&] { return cudaMallocHost(&memory, 256); },
      [] { return cudaDeviceSynchronize(); }};
  for (const auto& mistake : mistakes) {
    const Tensor total = device.zeros({1});
    bool fixed = false;
    Program step = device.record([&] {
      assign(total, total + 1);
      device.exec("culprit", {.reads = {total}, .capturable = true}, [&](Context&) {
        if (!fixed) (void)mistake();
      });
    });
    EXPECT_THAT([&] { step(); }, fails_with<InvalidState>("\"culprit\"", "cannot be captured"));
    EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
    fixed = true;
    step();
    EXPECT_EQ(total.item(), 1);
  }
}

void write_out_of_bounds(Context& context) {
  const float two = 2;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): no memory is there.
  auto* const nowhere = reinterpret_cast<float*>(std::uintptr_t{4096});
  EXPECT_EQ(cublasSscal(cuda::cublas(context), 1, &two, nowhere, 1), CUBLAS_STATUS_SUCCESS);
}

void fault_and_go_on() {
  const Device device = Device::open("cuda");
  const ScratchFolder folder;
  TrainingRun run(device);
  const Profiler profiler(run.program(), {.warm_up = 0});
  InputQueue queue(device, {{.shape = {1}}}, [](const HostBatch&) { return 1; });
  Readback losses(device);
  const Tensor loss = run.step(0);
  const Tensor x = device.zeros({1, 1, 64, 64});
  const Tensor half = device.zeros({1, 1, 64, 64}, {.dtype = DType::bfloat16});
  const Stream side = device.make_stream();
  device.exec("aside", {.reads = {x}, .stream = &side},
              [](Context& context) { (void)cuda::cudnn(context); });
  const Event event = device.compute_stream().record();
  (void)matmul(x, x);
  losses.add(loss);
  device.wait();

  const auto lost = fails_with<DeviceLost>("context is lost", "cudaErrorIllegalAddress");
  Program broken =
      device.record([&] { device.exec("stray", {.capturable = true}, write_out_of_bounds); });
  EXPECT_THAT(([&] {
                broken();
                device.wait();
              }),
              lost);
  const std::map<std::string, std::function<void()>> calls{
      {"a step", [&] { run.step(1); }},
      {"a replay", [&] { broken(); }},
      {"a new program", [&] { device.record([&] { return exp(x); })(); }},
      {"a read", [&] { (void)loss.item(); }},
      {"an event", [&] { event.wait(); }},
      {"a readback", [&] { losses.add(loss); }},
      {"an input queue", [&] { (void)queue.next(); }},
      {"an allocation", [&] { (void)device.reserve(std::size_t{1} << 28U); }},
      {"a kernel", [&] { (void)softmax(x); }},
      {"cuBLASLt", [&] { (void)matmul(x, x); }},
      {"cuDNN", [&] { (void)conv2d(x, x); }},
      {"attention", [&] { (void)attention(half, half, half); }},
      {"a save", [&] { save_checkpoint(folder / "file", {{"x", x}}); }},
      {"a new device", [&] { (void)Device::open("cuda").zeros({1}); }}};
  for (const auto& [name, call] : calls) EXPECT_THAT(call, lost) << name;
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  EXPECT_GT(TrainingRun(Device::open("cpu")).step(0).item(), 0);
}

using ApartKernelFaults = OnGpu;

TEST_F(ApartKernelFaults, EveryLaterCallSaysThatTheContextIsLostAndDestructorsStayQuiet) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_and_exit(fault_and_go_on), testing::ExitedWithCode(0), testing::IsEmpty());
}

TEST(ApartHostsFork, AfterTheHostStartedCudaIsNamedWhenAGpuIsOpened) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // Not by `OnGpu`, whose question would be Reprise's first use of CUDA in the new program too.
  if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess) GTEST_SKIP() << why_no_gpu();
  const auto open = [] {
    EXPECT_THAT([] { (void)Device::open("cuda"); }, fails_with<DeviceUnavailable>("in a fork"));
  };
  EXPECT_EXIT(run_and_exit([&] { EXPECT_EQ(run_in_fork(open), ""); }), testing::ExitedWithCode(0),
              testing::IsEmpty());
}

}  // namespace
}  // namespace reprise::test
