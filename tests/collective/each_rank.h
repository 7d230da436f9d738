#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <string>
#include <vector>

#include "collective/transport.h"
#include "reprise/communicator.h"
#include "tests/support/each_device.h"

namespace reprise::test {

/// The fixture of a case that every rank of a job runs. It holds for any number of ranks: the test
/// program is a job of one, and jobs_test.cpp starts it again under mpirun.
class OnEachRank : public OnEachDevice {
 protected:
  [[nodiscard]] static Communicator join(
      std::chrono::milliseconds timeout = std::chrono::minutes(2)) {
    return Communicator::join(GetParam(), {.deterministic = true}, {.timeout = timeout});
  }
};

/// The devices of the cases that need a job: none in a process that is on its own.
inline std::vector<std::string> devices_in_a_job() {
  if (!collective::was_launched()) return {};
  return {"cpu", "cuda"};
}

}  // namespace reprise::test

#define REPRISE_ON_EACH_RANK(Suite)                                      \
  using Suite = ::reprise::test::OnEachRank;                             \
  INSTANTIATE_TEST_SUITE_P(Ranks, Suite, testing::Values("cpu", "cuda"), \
                           [](const auto& run) { return run.param; })

/// Likewise for cases that only jobs_test.cpp runs.
#define REPRISE_IN_A_JOB(Suite)                                                 \
  using Suite = ::reprise::test::OnEachRank;                                    \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite);                         \
  INSTANTIATE_TEST_SUITE_P(Ranks, Suite, testing::ValuesIn(devices_in_a_job()), \
                           [](const auto& run) { return run.param; })
