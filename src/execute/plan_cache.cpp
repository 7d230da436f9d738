#include "execute/plan_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <unordered_map>
#include <utility>

#include "base/log.h"
#include "reprise/error.h"

namespace reprise::runtime {
namespace {

// Without `max_plans`.
constexpr std::size_t kLeastEntries = 16;
constexpr std::size_t kMostEntries = 1024;
constexpr std::size_t kMostBytes = std::size_t{512} << 20U;

constexpr std::size_t kMostVariants = 8;
// Planning takes as long as many steps. These allow 16 new plans in a row, and one in four calls.
constexpr std::uint64_t kChurnOfAPlan = 4;
constexpr std::uint64_t kMostChurn = 15 * (kChurnOfAPlan - 1);

// Recording takes as long as a few replays, so the longest interval costs about 1%.
bool is_due(std::uint64_t call) {
  constexpr std::array<std::uint64_t, 7> kEarly{2, 5, 10, 20, 50, 100, 200};
  return call % 500 == 0 || std::ranges::binary_search(kEarly, call);
}

// Roughly, on the host and the device: its nodes with their replays, and the results that it lends.
std::size_t held_bytes(const PreparedStep& step) {
  constexpr std::size_t kBytesOfANode = 4096;
  std::size_t bytes = step.plan->graph.nodes.size() * kBytesOfANode;
  for (const Kernel& kernel : step.kernels) bytes += kernel.held_bytes;
  for (const IoSlot& output : step.boundary.outputs) bytes += 2 * output.layout.extent_bytes();
  return bytes;
}

template <class Visit>
void for_each_lasting_storage(const BoundStep& step, const Visit& visit) {
  for (const FixedBuffer& fixed : step.prepared().boundary.fixed) {
    if (!fixed.borrowed_by_body) std::ranges::for_each(fixed.storages, visit);
  }
}

}  // namespace

PlanCache::Variant::Variant(const Device& device, PreparedStep prepared, Fingerprint print)
    : step(device, std::move(prepared)), fingerprint(std::move(print)) {}

PlanCache::PlanCache(const Device& device, const Program::Body& body, const ProgramOptions& options,
                     const std::shared_ptr<ProgramLink>& link)
    : device_(&device),
      body_(&body),
      options_(&options),
      link_(&link),
      capacity_(options.max_plans.value_or(kLeastEntries)) {}

BoundStep& PlanCache::step_for(std::span<const InputSpec> specs, Use use) {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return std::ranges::equal(entry.specs, specs); });
  if (found == entries_.end()) {
    add_entry(specs);
    return entries_.front().variants.front().step;
  }
  entries_.splice(entries_.begin(), entries_, found);
  Entry& entry = entries_.front();
  if (use == Use::launch || options_->fixed_body) return entry.variants.front().step;
  const bool announced = std::ranges::any_of(entry.counts, [&](const ChangeCount& change) {
    return *change.count != (entry.has_run ? change.when_read : change.at_end);
  });
  if (announced || (use == Use::call && entry.has_run && is_due(entry.calls + 1))) {
    record_again(entry, announced);
  }
  return entry.variants.front().step;
}

void PlanCache::note_launch() {
  Entry& entry = entries_.front();
  if (std::exchange(entry.has_run, true)) ++entry.unchecked_calls;
  ++entry.calls;
  if (entry.churn > 0) --entry.churn;
}

std::size_t PlanCache::size() const {
  std::size_t count = 0;
  for (const Entry& entry : entries_) count += entry.variants.size();
  return count;
}

void PlanCache::add_entry(std::span<const InputSpec> specs) {
  RecordedStep recorded = record_step(*device_, *body_, specs, *options_, *link_);
  Entry entry{.specs = {specs.begin(), specs.end()}, .counts = recorded.counts};
  Fingerprint print = options_->fixed_body ? Fingerprint() : Fingerprint(recorded);
  entry.variants.emplace_back(
      *device_, prepare_step(*device_, std::move(recorded), specs, *options_), std::move(print));
  const bool comes_back = std::erase(dropped_, entry.specs) > 0;
  if (comes_back && capacity_ < kMostEntries) ++capacity_;
  // Among so many shapes, a new one may never come again, and so has to earn its graph.
  if (!comes_back && entries_.size() >= kLeastEntries && device_->id().kind != DeviceKind::cpu) {
    entry.variants.front().step.skip_first_capture();
  }
  entries_.push_front(std::move(entry));
  drop_least_recent();
}

void PlanCache::record_again(Entry& entry, bool announced) {
  RecordedStep recorded = record_step(*device_, *body_, entry.specs, *options_, *link_);
  std::vector<ChangeCount> counts = recorded.counts;
  Fingerprint print(recorded);
  const auto difference = entry.variants.front().fingerprint.compare(print, recorded, *device_);
  if (!difference) {
    if (announced) adopt(entry.variants.front(), print);
  } else if (!announced && entry.unchecked_calls > 0) {
    ++(*link_)->changes;
    throw InvalidState(fmt::format(
        "the program's body has changed: {}. Up to {} calls have replayed it as it was, and this "
        "one has not run. To change it between calls, {}, or call Program::recheck after each "
        "change",
        difference->what, entry.unchecked_calls, difference->remedy));
  } else {
    switch_variant(entry, std::move(recorded), std::move(print), *difference);
    // What has changed once may change again, and for the other shapes too.
    for (Entry& other : entries_) other.calls = 1;
    entry.calls = 0;
    drop_unreachable();
  }
  entry.counts = std::move(counts);
  entry.has_run = false;
  entry.unchecked_calls = 0;
}

void PlanCache::switch_variant(Entry& entry, RecordedStep recorded, Fingerprint print,
                               const Fingerprint::Difference& difference) {
  std::list<Variant>& variants = entry.variants;
  const auto known = std::find_if(
      std::next(variants.begin()), variants.end(),
      [&](const auto& old) { return !old.fingerprint.compare(print, recorded, *device_); });
  if (known != variants.end()) {
    adopt(*known, print);
    variants.splice(variants.begin(), variants, known);
    return;
  }
  if (entry.churn > kMostChurn) {
    throw InvalidState(fmt::format(
        "the program's body changes at almost every call, and each change needs a new plan: {}. To "
        "replay one plan, {}",
        difference.what, difference.remedy));
  }
  VLOG(kLogPlans) << "the body has changed, and is planned again: " << difference.what;
  variants.emplace_front(*device_,
                         prepare_step(*device_, std::move(recorded), entry.specs, *options_),
                         std::move(print));
  entry.churn += kChurnOfAPlan;
  if (variants.size() > kMostVariants) variants.pop_back();
}

void PlanCache::adopt(Variant& variant, const Fingerprint& later) const {
  const bool captures_again = variant.fingerprint.adopt(later);
  if (captures_again && device_->id().kind != DeviceKind::cpu) variant.step.drop_replays();
}

void PlanCache::drop_least_recent() {
  const auto is_too_large = [this] {
    if (options_->max_plans || entries_.size() <= kLeastEntries) return false;
    std::size_t bytes = 0;
    for (const Entry& entry : entries_) {
      for (const Variant& variant : entry.variants) bytes += held_bytes(variant.step.prepared());
    }
    return bytes > kMostBytes;
  };
  while (entries_.size() > capacity_ || is_too_large()) {
    if (!options_->max_plans) dropped_.push_back(entries_.back().specs);
    if (dropped_.size() > kMostEntries) dropped_.pop_front();
    entries_.pop_back();
  }
}

// A plan over a tensor that only plans hold can never serve again, and would keep its memory.
void PlanCache::drop_unreachable() {
  std::unordered_map<const Storage*, std::int64_t> holders;
  for (const Entry& entry : entries_) {
    for (const Variant& variant : entry.variants) {
      for_each_lasting_storage(variant.step,
                               [&](const auto& storage) { ++holders[storage.get()]; });
    }
  }
  const Variant* const current = &entries_.front().variants.front();
  std::list<Variant> unreachable;
  for (Entry& entry : entries_) {
    for (auto next = entry.variants.begin(); next != entry.variants.end();) {
      const auto variant = next++;
      bool is_lost = false;
      for_each_lasting_storage(variant->step, [&](const auto& storage) {
        is_lost = is_lost || storage.use_count() == holders[storage.get()];
      });
      if (is_lost && &*variant != current) {
        unreachable.splice(unreachable.end(), entry.variants, variant);
      }
    }
  }
  entries_.remove_if([](const Entry& entry) { return entry.variants.empty(); });
}

}  // namespace reprise::runtime
