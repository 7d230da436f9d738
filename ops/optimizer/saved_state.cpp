#include "ops/optimizer/saved_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "base/weak_list.h"
#include "reprise/device.h"
#include "tensor/storage.h"

namespace reprise::ops {
namespace {

WeakList<SavedState>& all_states() {
  // Never destroyed, so that the host's static destructors may use it.
  static auto* const list = new WeakList<SavedState>;  // NOLINT(*-non-const-global-variables)
  return *list;
}

bool names_role(std::string_view name, std::initializer_list<std::string_view> roles) {
  for (std::size_t at = name.find(kStatePrefix); at != std::string_view::npos;
       at = name.find(kStatePrefix, at + 1)) {
    const std::string_view rest = name.substr(at + kStatePrefix.size());
    if (std::ranges::count(roles, rest.substr(0, rest.find_first_of(".[@"))) > 0) return true;
  }
  return false;
}

}  // namespace

void publish(const std::shared_ptr<SavedState>& state) {
  all_states().add(state);
}

NamedTensors list_tensors(const std::shared_ptr<SavedState>& state) {
  NamedTensors tensors = state->tensors;
  const bool has_rival = std::ranges::any_of(
      all_states().living(), [&](const auto& other) { return other->identity != state->identity; });
  if (has_rival) {
    const Tensor& rate = tensors.at(fmt::format("{}rate.0", kStatePrefix));
    tensors.emplace(
        fmt::format("{}tag@{}", kStatePrefix, state->identity),
        rate.device().borrow(runtime::TensorAccess::address(rate), Layout::dense({0}), state));
  }
  if (state->shard_mark.defined()) {
    tensors.emplace(fmt::format("{}{}", kShardMark, state->identity), state->shard_mark);
  }
  state->had_tag = has_rival;
  state->is_unused = true;
  state->is_listed = true;
  return tensors;
}

std::vector<std::shared_ptr<SavedState>> listed_states() {
  std::vector<std::shared_ptr<SavedState>> states = all_states().living();
  std::erase_if(states, [](const auto& state) { return !state->is_listed; });
  return states;
}

bool names_optimizer_state(std::string_view name) {
  return names_optional_state(name) ||
         names_role(
             name, {"accumulated_steps", kCustomRole, "gradient_norm", "gradient_sum", "loss_scale",
                    "mean", "rate", "step_count", "steps_at_scale", "tag", "variance", "velocity"});
}

bool names_optional_state(std::string_view name) {
  return names_role(name, {kRateRatios, kRemainder, kSummedRanks});
}

}  // namespace reprise::ops
