#include "compile/rewriting.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "base/text.h"
#include "compile/plan_count.h"
#include "device/device_state.h"
#include "record/recording.h"
#include "reprise/error.h"
#include "tensor/target.h"

namespace reprise::runtime {
namespace {

std::set<Pass> passes_in_environment() {
  const char* const variable = std::getenv("REPRISE_WITHOUT");  // NOLINT(concurrency-mt-unsafe)
  std::string list = variable == nullptr ? "" : variable;
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  std::set<Pass> named;
  for (std::string word; words >> word;) {
    const std::set<Pass> all = all_passes();
    std::vector<std::string_view> names(all.size());
    std::ranges::transform(all, names.begin(), [](Pass pass) { return to_string(pass); });
    const auto found = std::ranges::find(names, word);
    if (found == names.end()) {
      throw InvalidArgument(fmt::format("$REPRISE_WITHOUT has {}, which is none of the passes: {}",
                                        quote(word), fmt::join(names, ", ")));
    }
    named.insert(*std::next(all.begin(), found - names.begin()));
  }
  return named;
}

}  // namespace

Rewriting::Rewriting(const Device& device, ProgramOptions options, const RecordedStep& step)
    : device_(&device), options_(std::move(options)), misalignments_(step.graph.buffers.size()) {
  options_.without.merge(passes_in_environment());
  ++PlanCount::of(device).begun;
  for (const IoSlot& input : step.boundary.inputs) {
    misalignments_[input.buffer] = input.misalignment;
  }
  for (const FixedBuffer& fixed : step.boundary.fixed) {
    misalignments_[fixed.buffer] = misalignment_of(fixed.memory.data());
    const Storage& storage = *fixed.storages.front();
    if (storage.sharing() == Storage::Sharing::none && storage.role() == Storage::Role::leaf) {
      own_weights_.insert(fixed.buffer);
    }
  }
}

bool Rewriting::keeps_bits() const {
  return device_->impl().deterministic();
}

const graph::Target& Rewriting::target() const {
  return target_of(*device_);
}

std::size_t Rewriting::misalignment(graph::BufferId buffer) const {
  return buffer < misalignments_.size() ? misalignments_[buffer] : 0;
}

std::size_t Rewriting::misalignment(const ir::Value& value) const {
  return value.external ? misalignment(*value.external) : 0;
}

bool Rewriting::is_aligned(const graph::Operand& operand) const {
  return (misalignment(operand.buffer) + operand.offset_bytes) % kOperandAlignment == 0;
}

Signature Rewriting::signature_of(const graph::Node& node) const {
  const auto aligned = [this](const graph::Operand& operand) { return is_aligned(operand); };
  Signature signature = layouts_of(node);
  signature.aligned =
      std::ranges::all_of(node.reads, aligned) && std::ranges::all_of(node.writes, aligned);
  signature.tune = runs(Pass::tune) && !keeps_bits();
  return signature;
}

}  // namespace reprise::runtime
