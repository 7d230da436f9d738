#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "execute/replays.h"
#include "execute/sampler.h"

namespace reprise::runtime {

/// One stage of a staged step, on memory that its host names at each call. Any thread may call any
/// member.
class StageState final : private Slots {
 public:
  struct Memories {
    /// For each input of the step, and then for its arena if it has one.
    std::vector<std::size_t> numbers;
    std::size_t first_block = 0;
  };

  StageState(Device device, PreparedStep step, std::size_t part, Memories memories);

  [[nodiscard]] std::size_t part() const { return part_; }
  [[nodiscard]] const std::vector<std::size_t>& memories() const { return memories_.numbers; }
  [[nodiscard]] std::shared_ptr<const graph::Plan> plan() const { return step_.plan; }

  void run(std::span<void* const> addresses);

  /// Steps are sampled for as long as the result lives.
  [[nodiscard]] std::shared_ptr<Sampler> attach_sampler(const ProfilerOptions& options);

 private:
  [[nodiscard]] std::size_t size() const override { return staging_.size(); }
  [[nodiscard]] std::byte* address(std::size_t index) const override;
  [[nodiscard]] bool can_stage(std::span<const std::size_t> indices) const override;
  void stage(std::size_t index) override;

  void check(std::span<void* const> addresses) const;
  [[nodiscard]] std::size_t bytes_of(std::size_t index) const;

  Device device_;
  PreparedStep step_;
  std::size_t part_;
  Memories memories_;
  // These are guarded by the compute stream's launch mutex.
  Replays replays_;
  std::vector<Reservation> staging_;  // For each input. Most are empty.
  std::span<void* const> given_;      // During a call.
  std::weak_ptr<Sampler> sampler_;
};

}  // namespace reprise::runtime
