#include "reprise/cuda.h"

#include <cstdlib>
#include <iostream>
#include <vector>

#include "reprise/reprise.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using CudaClosureCheck = OnGpu;
using ApartFaultCheck = OnGpu;

// A body whose closure sets every byte of its result to `value`, on the stream that `pick` gives.
template <class Pick>
auto setting_bytes(const Device& device, int value, Pick pick) {
  return [=] {
    Tensor y = device.empty({1}, {.dtype = DType::uint8});
    device.exec("set", {.writes = {y}, .capturable = true}, [=](Context& context) {
      EXPECT_EQ(cudaMemsetAsync(context.write<void>(y), value, 1, pick(context)), cudaSuccess);
    });
    return y;
  };
}

TEST_F(CudaClosureCheck, FindsALaunchOnAnotherStream) {
  const Device device = Device::open("cuda", {.checks = {.closures = true}});
  const auto is_found = fails_with<CheckFailed>("closure \"set\" (cuda_test.cpp:", "its write 0",
                                                "launch only on the stream");
  // A value that is there already would not show.
  (void)device.zeros({1 << 16});
  int value = 0;
  for (cudaStream_t other : {cudaStreamLegacy, cuda::stream(device.alternate_stream(0))}) {
    const auto astray = [=](const Context&) { return other; };
    EXPECT_THAT(setting_bytes(device, ++value, astray), is_found);
    Program program = device.record(setting_bytes(device, ++value, astray));
    EXPECT_THAT([&] { program(); }, is_found);
  }
}

TEST_F(CudaClosureCheck, CallsASoundClosureOnlyToCaptureIt) {
  const Device device = Device::open("cuda", {.checks = {.closures = true}});
  int calls = 0;
  const auto body = setting_bytes(device, 7, [&](const Context& context) {
    ++calls;
    return cuda::stream(context);
  });
  EXPECT_EQ(body().item<std::uint8_t>(), 7);
  Program program = device.record(body);
  const Tensor y = device.zeros({1}, {.dtype = DType::uint8});
  for (int step = 0; step < 3; ++step) program.run_into({}, {y});
  EXPECT_EQ(y.item<std::uint8_t>(), 7);
  EXPECT_EQ(calls, 2);
}

TEST_F(CudaClosureCheck, FindsAWaitInEagerWorkToo) {
  const Device device = Device::open("cuda", {.checks = {.closures = true}});
  const auto waits = [](Context& context) { (void)cudaStreamSynchronize(cuda::stream(context)); };
  EXPECT_THAT([&] { device.exec("waits", {.capturable = true}, waits); },
              fails_with<InvalidState>("waits", "cannot be captured"));
  EXPECT_EQ(full(device, {}, 2).item(), 2);
}

// Ends the process, with success if the error of a kernel between two sound ones is `DeviceLost`.
[[noreturn]] void fault(bool recorded) {
  const Device device = Device::open("cuda", {.checks = {.faults = true}});
  const Tensor x = device.zeros({1});
  const Tensor wild = device.borrow(
      x.data(), {.dtype = DType::float32, .shape = {2}, .strides = {std::int64_t{1} << 42U}});
  const auto body = [&](const Tensor& table) {
    const Tensor indices = arange(device, 2);
    return cumsum(gather(table, 0, indices), 0);
  };
  try {
    (void)(recorded ? device.record(body)(wild) : body(wild));
  } catch (const DeviceLost& error) {
    std::cerr << error.what() << '\n';
    std::_Exit(EXIT_SUCCESS);
  }
  std::_Exit(EXIT_FAILURE);
}

TEST_F(ApartFaultCheck, NamesTheNodeWhoseKernelFaulted) {
  // The child is a new program, as CUDA cannot be used after a bare fork.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const bool recorded : {false, true}) {
    EXPECT_EXIT(fault(recorded), testing::ExitedWithCode(EXIT_SUCCESS),
                "gather .cuda_test.cpp:[0-9]+.: the CUDA context is lost");
  }
}

}  // namespace
}  // namespace reprise::test
