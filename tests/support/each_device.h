#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "reprise/device.h"
#include "reprise/error.h"

namespace reprise::test {

/// Why this machine has no GPU, or nothing if it has one. A GPU that is listed but does not work
/// gives no reason, so its tests fail.
inline std::string why_no_gpu() {
  if (std::ranges::any_of(list_devices(), [](const DeviceProperties& device) {
        return device.id.kind == DeviceKind::cuda;
      })) {
    return "";
  }
  try {
    (void)Device::open("cuda");
  } catch (const DeviceUnavailable& error) {
    return error.what();
  }
  return "";
}

/// The fixture of a test that needs a GPU.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  }
};

/// The fixture of a test that runs on every backend. See `REPRISE_ON_EACH_DEVICE`.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!on_gpu()) return;
    if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  }

  [[nodiscard]] static bool on_gpu() { return GetParam() == "cuda"; }

  [[nodiscard]] static Device open(const DeviceOptions& options = {}) {
    return Device::open(GetParam(), options);
  }
};

}  // namespace reprise::test

/// Declares `Suite`, whose `TEST_P` cases run as "Backends/Suite.Case/cpu" and ".../cuda".
#define REPRISE_ON_EACH_DEVICE(Suite)                                       \
  using Suite = ::reprise::test::OnEachDevice;                              \
  INSTANTIATE_TEST_SUITE_P(Backends, Suite, testing::Values("cpu", "cuda"), \
                           [](const auto& run) { return run.param; })
