#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "backends/cuda/clock.h"
#include "collective/cuda/nccl_library.h"
#include "collective/cuda/watchdog.h"
#include "reprise/reprise.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using namespace std::chrono_literals;
using collective::nccl;
using testing::ElementsAre;

// NCCL's own start takes minutes under compute-sanitizer, so these are not named for the GPU.
using ApartNccl = OnGpu;

TEST_F(ApartNccl, ALentCommunicatorServesWithoutMpiAndStaysTheHosts) {
  ncclUniqueId id{};
  ncclComm_t lent = nullptr;
  ASSERT_EQ(nccl().unique_id(&id), ncclSuccess);
  ASSERT_EQ(nccl().join(&lent, 1, id, 0, nullptr), ncclSuccess);
  EXPECT_THAT([&] { (void)Communicator::join("cpu", {}, {.lent_nccl = lent}); },
              fails_with<InvalidArgument>("lent_nccl is for cuda:0"));
  {
    const Communicator ranks = Communicator::join("auto", {}, {.lent_nccl = lent});
    EXPECT_EQ(ranks.carrier(), "NCCL");
    ranks.check_same("a text", "that goes through the GPU");
    Program step = ranks.device().record([&](const Tensor& x) { return all_gather(ranks, x + 1); });
    const Tensor x = ranks.device().zeros({2});
    for (const float value : {1.0F, 5.0F}) {
      x.upload(std::vector{value, -value});
      EXPECT_THAT(step(x).to_vector(), ElementsAre(1 + value, 1 - value));
    }
  }
  EXPECT_EQ(nccl().destroy(lent), ncclSuccess);
}

TEST_F(ApartNccl, TheWatchdogLeavesALentCommunicatorToItsOwner) {
  ncclUniqueId id{};
  ncclComm_t lent = nullptr;
  ASSERT_EQ(nccl().unique_id(&id), ncclSuccess);
  ASSERT_EQ(nccl().join(&lent, 1, id, 0, nullptr), ncclSuccess);
  static std::atomic<int> polls = 0;
  const auto real = std::exchange(nccl().async_error, [](ncclComm_t, ncclResult_t* status) {
    ++polls;
    return *status = ncclSuccess;
  });
  {
    const Communicator ranks = Communicator::join("auto", {}, {.lent_nccl = lent});
    std::this_thread::sleep_for(300ms);  // Several of the watchdog's rounds.
  }
  nccl().async_error = real;
  EXPECT_EQ(polls, 0);
  EXPECT_EQ(nccl().destroy(lent), ncclSuccess);
}

TEST_F(ApartNccl, TheWatchdogBarksOnlyWhileACollectiveIsOverdue) {
  const Device device = Device::open("cuda");
  backend::Stream& stream = *device.compute_stream().impl();
  std::promise<void> bark;
  const std::future<void> barked = bark.get_future();
  const collective::Watchdog watchdog(device, 300ms, [&](bool is_stuck) {
    if (is_stuck) bark.set_value();
    return !is_stuck;
  });
  cuda::spin(stream, 1ms);  // Loads the kernel.
  watchdog.mark(stream);
  watchdog.mark(stream);
  cuda::spin(stream, 600ms);
  stream.wait();
  EXPECT_EQ(barked.wait_for(0s), std::future_status::timeout);
  watchdog.mark(stream);
  EXPECT_EQ(barked.wait_for(1min), std::future_status::ready);
}

}  // namespace
}  // namespace reprise::test
