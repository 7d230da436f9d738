#include "execute/stage_state.h"

#include <fmt/format.h>

#include <bit>
#include <cstdint>
#include <mutex>
#include <utility>

#include "backends/forks.h"
#include "base/layout.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "device/step_lock.h"
#include "reprise/error.h"

namespace reprise::runtime {
namespace {

// One graph may serve every layer of a model, each with its own weights and saved values.
constexpr std::size_t kMostReplays = 32;
// Copying more than a batch takes longer than launching the nodes one by one.
constexpr std::size_t kMostStagedBytes = std::size_t{128} << 20U;
constexpr std::size_t kMostStagedSlots = 16;

}  // namespace

StageState::StageState(Device device, PreparedStep step, std::size_t part, Memories memories)
    : device_(std::move(device)),
      step_(std::move(step)),
      part_(part),
      memories_(std::move(memories)),
      replays_(device_, step_, kMostReplays),
      staging_(step_.boundary.inputs.size()) {}

void StageState::run(std::span<void* const> addresses) {
  RecordingMark::refuse("running a stage");
  if (device_.impl().plan_only()) {
    throw InvalidState("a stage cannot run on a device opened as plan_only");
  }
  claim_for_process(device_.id().kind);
  check(addresses);
  const StepLock lock(device_);
  device_.impl().error_flag().check_before_step();
  for (const auto& precondition : step_.boundary.preconditions) precondition();
  given_ = addresses;
  auto* const arena =
      static_cast<std::byte*>(addresses.size() > size() ? addresses.back() : nullptr);
  const std::shared_ptr<Sampler> sampler = sampler_.lock();
  Probe* const probe = sampler ? sampler->begin_step(step_, 1) : nullptr;
  const Executor& executor = replays_.find(*this, arena, probe);

  backend::Stream& stream = *device_.compute_stream().impl();
  note_writes_to_fixed_buffers(step_);
  for (std::size_t index = 0; index < size(); ++index) {
    if (address(index) != given_[index]) {
      stream.copy(address(index), given_[index], bytes_of(index));
    }
  }
  executor.launch(stream, probe);
  for (std::size_t index = 0; index < size(); ++index) {
    if (address(index) == given_[index] || !step_.written[step_.boundary.inputs[index].buffer]) {
      continue;
    }
    stream.copy(given_[index], address(index), bytes_of(index));
  }
  if (sampler) sampler->end_step();
}

std::shared_ptr<Sampler> StageState::attach_sampler(const ProfilerOptions& options) {
  const std::scoped_lock lock(device_.compute_stream().impl()->launch_mutex());
  if (!sampler_.expired()) throw InvalidState("the stage already has a profiler");
  auto sampler = std::make_shared<Sampler>(device_, options);
  sampler_ = sampler;
  return sampler;
}

std::byte* StageState::address(std::size_t index) const {
  const Reservation& own = staging_[index];
  return own.size_bytes() > 0 ? own.bytes().data() + step_.boundary.inputs[index].misalignment
                              : static_cast<std::byte*>(given_[index]);
}

bool StageState::can_stage(std::span<const std::size_t> indices) const {
  std::size_t count = indices.size();
  std::size_t bytes = 0;
  for (const std::size_t index : indices) bytes += bytes_of(index);
  for (const Reservation& own : staging_) {
    count += own.size_bytes() > 0 ? 1 : 0;
    bytes += own.size_bytes();
  }
  return count <= kMostStagedSlots && bytes <= kMostStagedBytes;
}

void StageState::stage(std::size_t index) {
  staging_[index] =
      device_.reserve(bytes_of(index) + kOperandAlignment, {.tag = tags::kActivations});
}

void StageState::check(std::span<void* const> addresses) const {
  if (addresses.size() != memories().size()) {
    throw InvalidArgument(
        fmt::format("Stage::run: the stage uses {} memories, but got {} addresses",
                    memories().size(), addresses.size()));
  }
  for (std::size_t index = 0; index < addresses.size(); ++index) {
    if (index < size() && bytes_of(index) == 0) continue;
    const std::size_t number = memories()[index];
    const std::size_t alignment =
        number < memories_.first_block ? kOperandAlignment : kBlockAlignment;
    const std::size_t past = index < size() ? step_.boundary.inputs[index].misalignment : 0;
    if (addresses[index] == nullptr ||
        std::bit_cast<std::uintptr_t>(addresses[index]) % alignment != past) {
      throw InvalidArgument(
          fmt::format("Stage::run: memory {} is at {}, not {} bytes past a multiple of {}", number,
                      addresses[index], past, alignment));
    }
  }
}

std::size_t StageState::bytes_of(std::size_t index) const {
  return step_.plan->graph.buffers[step_.boundary.inputs[index].buffer].bytes;
}

}  // namespace reprise::runtime
