#include "ops/libraries/cuda_tuning.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <vector>

#include "base/log.h"
#include "compile/plan_count.h"
#include "device/device_state.h"
#include "ops/codegen/disk_cache.h"
#include "ops/codegen/elementwise.h"
#include "ops/kernel/cache.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

// A chain of launches is timed for about this long, so that neither the clock nor the start counts.
constexpr Microseconds kChainTime{300};
constexpr int kLongestChain = 24;
constexpr int kRounds = 4;
// After two rounds, those that are slower than the best by more than this drop out.
constexpr double kHopeless = 1.25;
// To win, a later candidate must beat noise, and pay for a larger workspace, which the arena holds.
constexpr double kNoise = 1.01;
constexpr double kSlowdownPerWorkspaceByte = 0.01 / 0x1p23;

// Zeros would run faster than real data, since they draw less power.
void fill_with_waves(const Device& device, void* address, const Layout& layout) {
  using Kind = Instruction::Kind;
  const Elementwise waves{
      {.instructions = {{.kind = Kind::position, .domain = Domain::integer},
                        {.function = Function::to_real},
                        {.function = Function::sin, .operands = {1}}},
       .outputs = {{.value = is_floating(layout.dtype) ? 2 : 0, .dtype = layout.dtype}}}};
  const auto count = static_cast<std::int64_t>(layout.extent_bytes() / size_bytes(layout.dtype));
  waves.cuda(device, {.outputs = {Layout::dense({count}, layout.dtype)}})
      .launch({.stream = *device.compute_stream().impl(), .outputs = {&address, 1}});
}

/// Operands and a workspace to time kernels on.
class Stand {
 public:
  Stand(const Device& device, const Signature& signature, std::size_t workspace_bytes)
      : device_(&device),
        stream_(device.compute_stream().impl().get()),
        workspace_(reserve(workspace_bytes)) {
    for (const Layout& layout : signature.inputs) {
      fill_with_waves(device, inputs_.emplace_back(reserve(layout.extent_bytes())), layout);
    }
    for (const Layout& layout : signature.outputs) {
      outputs_.push_back(reserve(layout.extent_bytes()));
    }
  }

  /// `length` launches, each after the one before. `kernel` outlives the result.
  [[nodiscard]] std::unique_ptr<backend::Replay> chain(const Kernel& kernel, int length) const {
    const bool early = device_->properties().compute_major >= 9;
    std::vector<backend::Task> tasks(1);
    tasks[0].enqueue = [&](backend::Stream& stream) {
      for (int i = 0; i < length; ++i) {
        kernel.launch({stream, inputs_, outputs_, workspace_, early});
      }
    };
    tasks[0].end = end_.get();
    return device_->impl().replayer().build(std::move(tasks), start_.get());
  }

  [[nodiscard]] Microseconds time(backend::Replay& replay) const {
    replay.launch(*stream_);
    stream_->wait();
    return end_->since(*start_);
  }

 private:
  void* reserve(std::size_t bytes) { return memory_.emplace_back(device_->reserve(bytes)).data(); }

  const Device* device_;
  backend::Stream* stream_;
  std::unique_ptr<backend::Event> start_ = stream_->make_event(backend::EventUse::timing);
  std::unique_ptr<backend::Event> end_ = stream_->make_event(backend::EventUse::timing);
  std::vector<Reservation> memory_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  void* workspace_;
};

struct Entrant {
  std::size_t number = 0;
  Kernel kernel;
  std::unique_ptr<backend::Replay> replay;
  Microseconds best = Microseconds::max();

  [[nodiscard]] double price() const {
    return best.count() *
           (1 + kSlowdownPerWorkspaceByte * static_cast<double>(kernel.workspace_bytes));
  }
};

// The entrants take turns, so that a change of the clock's speed meets them all.
std::size_t race(const Stand& stand, std::vector<Entrant>& entrants, std::string_view key) {
  const std::unique_ptr<backend::Replay> trial = stand.chain(entrants.front().kernel, 1);
  (void)stand.time(*trial);
  const double fitting = kChainTime / std::max(stand.time(*trial), Microseconds(1));
  const int length = std::clamp(static_cast<int>(fitting), 1, kLongestChain);
  for (Entrant& entrant : entrants) {
    try {
      entrant.replay = stand.chain(entrant.kernel, length);
    } catch (const BackendError& error) {
      VLOG(kLogAlgorithms) << "candidate " << entrant.number << " fails: " << error.what();
    }
  }
  for (int round = 0; round < kRounds; ++round) {
    const Microseconds lead = std::ranges::min_element(entrants, {}, &Entrant::best)->best;
    for (Entrant& entrant : entrants) {
      if (!entrant.replay || (round > 1 && entrant.best > kHopeless * lead)) continue;
      entrant.best = std::min(entrant.best, stand.time(*entrant.replay));
    }
  }
  const Entrant* winner = &entrants.front();
  for (const Entrant& entrant : entrants) {
    if (entrant.price() * kNoise < winner->price()) winner = &entrant;
  }
  std::vector<double> times;
  times.reserve(entrants.size());
  for (const Entrant& entrant : entrants) times.push_back(entrant.best.count() / length);
  VLOG(kLogAlgorithms) << fmt::format("{}: candidate {} wins, of those that take {:.1f} us", key,
                                      winner->number, fmt::join(times, ", "));
  return winner->number;
}

std::optional<std::size_t> hold(const Device& device, const Signature& signature,
                                const Contest& contest) {
  std::vector<Entrant> entrants;
  std::size_t workspace_bytes = 0;
  for (std::size_t number = 0; number < contest.count; ++number) {
    std::optional<Kernel> kernel = contest.candidate(number);
    if (!kernel) continue;
    workspace_bytes = std::max(workspace_bytes, kernel->workspace_bytes);
    entrants.push_back({.number = number, .kernel = *std::move(kernel)});
  }
  if (entrants.empty()) return std::nullopt;
  if (entrants.size() == 1) return entrants.front().number;
  // Other threads' steps may run between the chains, which are timed from within.
  try {
    return race(Stand(device, signature, workspace_bytes), entrants, contest.key);
  } catch (const OutOfMemory& error) {
    VLOG(kLogAlgorithms) << contest.key << " is not tuned: " << error.what();
    return std::nullopt;
  }
}

// Where the heuristic was right, it is trusted at other sizes too, whatever it then puts first.
std::string name_of(const Contest& contest, std::size_t number) {
  if (number == 0) return {};
  return contest.name ? contest.name(number) : std::to_string(number);
}

// A winner that is no longer a candidate does not suit these sizes, or has a fault there.
std::optional<std::size_t> follow(const Contest& contest, std::string_view winner) {
  for (const bool takes_any : {false, true}) {
    for (std::size_t number = 0; number < contest.count; ++number) {
      if ((takes_any || name_of(contest, number) == winner) && contest.candidate(number)) {
        VLOG(kLogAlgorithms) << contest.key << ": candidate " << number << ", after nearby sizes";
        return number;
      }
    }
  }
  return std::nullopt;
}

std::optional<std::size_t> stored_winner(const DiskCache& disk, std::string_view key,
                                         std::size_t count) {
  const std::string stored = disk.find(key).value_or("");
  std::size_t number = count;
  std::from_chars(stored.data(), stored.data() + stored.size(), number);
  return number < count ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<std::size_t> find_fastest(const Device& device, const Signature& signature,
                                        const Contest& contest) {
  const DiskCache disk(device.impl().cache_folder());
  const std::string key =
      fmt::format("fastest of {} on {}: {}", contest.count, device.properties().name, contest.key);
  auto& ranges = device.impl().attachments().get<TunedRanges>();
  const std::uint64_t plan = runtime::PlanCount::of(device).begun;
  std::optional<std::size_t> number = stored_winner(disk, key, contest.count);
  if (!number) {
    if (const auto winner = ranges.find(contest.job, plan)) return follow(contest, *winner);
    number = hold(device, signature, contest);
    device.release_idle_memory();
    if (number) disk.store(key, std::to_string(*number));
  }
  if (number) ranges.add(contest.job, plan, name_of(contest, *number));
  return number;
}

std::size_t fastest_of(const Device& device, const Signature& signature, const Contest& contest) {
  constexpr std::size_t kRemembered = 8192;
  return *Cache<std::pair<std::string, std::size_t>, std::size_t>::of(device).get(
      {std::string(contest.key), contest.count}, kRemembered,
      [&] { return find_fastest(device, signature, contest).value_or(0); });
}

std::size_t fastest_of(const Device& device, const Signature& signature, Contest contest,
                       std::span<const Kernel> kernels) {
  contest.count = kernels.size();
  contest.candidate = [&](std::size_t number) { return kernels[number]; };
  return fastest_of(device, signature, contest);
}

}  // namespace reprise::ops
