#include <glog/logging.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "device/inventory.h"
#include "reprise/device.h"
#include "reprise/error.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

DeviceProperties gpu(int index, const char* name, int major, int minor) {
  return {.id = {.kind = DeviceKind::cuda, .index = index},
          .name = name,
          .compute_major = major,
          .compute_minor = minor,
          .supported = supports_capability(major)};
}

TEST(Opening, NamesAreParsedStrictly) {
  EXPECT_EQ(parse_device_name("auto"), std::nullopt);
  EXPECT_EQ(to_string(*parse_device_name("cpu")), "cpu");
  EXPECT_EQ(to_string(*parse_device_name("cuda")), "cuda:0");
  EXPECT_EQ(to_string(*parse_device_name("cuda:12")), "cuda:12");
  for (const char* name : {"", "CPU", "cpu:0", "gpu", "cuda:", "cuda:-1", "cuda:-0", "cuda:+1",
                           "cuda:01", "cuda:1x", "cuda: 1", "cuda0", "cuda:99999999999"}) {
    EXPECT_THAT([&] { (void)Device::open(name); }, fails_with<InvalidArgument>(name, "cuda:N"));
  }
}

TEST(Opening, AnOldGpuIsRefusedByNameAndAutoPassesOverIt) {
  GpuInventory inventory{.gpus = {gpu(0, "Tesla T4", 7, 5)}};
  EXPECT_THAT([&] { (void)supported_gpu(inventory, 0); },
              fails_with<DeviceUnavailable>("Tesla T4", "7.5", "8.0"));
  EXPECT_EQ(best_device(inventory).id, DeviceId{});
  inventory.gpus.push_back(gpu(1, "A100", 8, 0));
  EXPECT_EQ(best_device(inventory).name, "A100");
}

TEST(Opening, AMissingGpuGivesItsCause) {
  EXPECT_THAT([] { (void)supported_gpu({.absence = "no driver here"}, 0); },
              fails_with<DeviceUnavailable>("cuda:0", "no driver here"));
  EXPECT_THAT([] { (void)supported_gpu({.gpus = {gpu(0, "A100", 8, 0)}}, 1); },
              fails_with<DeviceUnavailable>("cuda:1", "1 GPU"));
  const DeviceId absent{.kind = DeviceKind::cuda, .index = 4096};
  EXPECT_THROW((void)Device::open(to_string(absent)), DeviceUnavailable);
  EXPECT_THROW(DeviceScope{absent}, DeviceUnavailable);
}

TEST(Opening, TheListStartsWithTheCpuAndAutoOpensTheBestOfIt) {
  EXPECT_EQ(list_devices().front().id, DeviceId{});
  EXPECT_EQ(list_devices().size(), gpu_inventory().gpus.size() + 1);
  EXPECT_EQ(Device::open().id(), best_device(gpu_inventory()).id);
}

TEST(Opening, TheCpuTakesNoLentStream) {
  EXPECT_THAT([] { (void)Device::open("cpu", {.compute_stream = LentStream{}}); },
              fails_with<InvalidArgument>("compute_stream", "CPU"));
}

[[noreturn]] void log_a_reservation(bool host_sets_up_glog, int level) {
  if (host_sets_up_glog) {
    FLAGS_logtostderr = true;
    google::InitGoogleLogging("host");
  }
  FLAGS_v = level;
  (void)Device::open("cpu").reserve(64, {.tag = "mine"});
  std::_Exit(google::IsGoogleLoggingInitialized() == host_sets_up_glog ? 0 : 1);
}

TEST(Logging, WorksWhetherOrNotTheHostSetsUpGlog) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto clean_exit = testing::ExitedWithCode(0);
  const auto logged = testing::HasSubstr("reserved 64 B of device memory for \"mine\"");
  EXPECT_EXIT(log_a_reservation(false, 3), clean_exit, logged);
  EXPECT_EXIT(log_a_reservation(true, 3), clean_exit, logged);
  EXPECT_EXIT(log_a_reservation(false, 0), clean_exit, testing::Not(logged));
}

}  // namespace
}  // namespace reprise::test
