#pragma once

// Which earlier tuning serves a job of new sizes. Nothing here needs a GPU.

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace reprise::ops {

/// A job, split into what must be equal for two jobs to share a winner and what may differ.
struct SizedJob {
  std::string family;
  std::vector<std::int64_t> sizes;  ///< Positive, and equally many throughout a family.
  /// In how many ways the sizes may differ. Several that go from one number to another are one way.
  std::size_t most_changes = 0;
};

/// The winners of one device's races. Any thread may use it.
class TunedRanges {
 public:
  /// A winner serves sizes up to this many times larger or smaller than its own.
  static constexpr std::int64_t kReach = 2;
  /// Beyond so many winners it starts again.
  static constexpr std::size_t kCapacity = 4096;

  void add(const SizedJob& job, std::uint64_t plan, std::string winner);

  /// The winner of the nearest job within reach that a plan before `plan` has tuned. Jobs of one
  /// plan are different layers, and each is worth a race.
  [[nodiscard]] std::optional<std::string> find(const SizedJob& job, std::uint64_t plan) const;

 private:
  struct Race {
    std::vector<std::int64_t> sizes;
    std::uint64_t plan = 0;
    std::string winner;
  };

  mutable std::mutex mutex_;
  std::multimap<std::string, Race> races_;  // By family.
};

}  // namespace reprise::ops
