#include "io/state_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/label.h"
#include "base/text.h"
#include "device/random_identity.h"
#include "ops/optimizer/saved_state.h"
#include "record/issue.h"
#include "reprise/error.h"
#include "reprise/random.h"
#include "tensor/storage.h"

namespace reprise {
namespace {

using runtime::TensorAccess;

constexpr std::string_view kRandomState = "random.state";
constexpr std::string_view kRandomTag = "random.tag@";
constexpr std::string_view kOptimizerTag = "optimizer.tag@";

// An optimizer or a device, of whose state the caller gave something.
struct Owner {
  std::string identity;
  std::string tag_start;  // With the caller's prefix, as are the names of `tensors`.
  NamedTensors tensors;
  std::shared_ptr<ops::SavedState> optimizer;
  bool gave_tag = false;
};

// What `name` has before `tag`, if it is one.
std::optional<std::string_view> before_tag(std::string_view name, std::string_view tag) {
  const std::size_t at = name.rfind(tag);
  return at == std::string_view::npos ? std::nullopt : std::optional(name.substr(0, at));
}

// What `name` has before `ending`, if it has that.
std::optional<std::string_view> before_ending(std::string_view name, std::string_view ending) {
  if (!name.ends_with(ending)) return std::nullopt;
  return name.substr(0, name.size() - ending.size());
}

std::string qualified(std::string_view name, std::string_view identity) {
  return fmt::format("{}@{}", name, identity);
}

// The owners in one set of tensors, and the names that they want.
class Owners {
 public:
  /// A name in the set that belongs to an owner's tensor, or would but for another owner's.
  struct Claim {
    const Owner* owner;
    std::string_view name;
    Tensor tensor;
    bool holds_name;
    bool is_contested;
  };

  Owners(const NamedTensors& given, std::string_view action, SourceLine where) : others_(given) {
    const std::vector states = ops::listed_states();
    for (const auto& state : states) {
      for (const auto& [name, tensor] : state->tensors) {
        if (tensor.layout().element_count() == 0) continue;
        by_address_.try_emplace(TensorAccess::address(tensor), state, name);
      }
    }
    for (const auto& [name, tensor] : given) {
      const bool is_tag = names_tag(name) && tensor.layout().element_count() == 0;
      if (is_tag) others_.erase(name);
      if (!find_optimizer(name, tensor, is_tag) && is_tag && before_tag(name, kOptimizerTag)) {
        copied_tags_.emplace(name, tensor);
      }
      find_device(name, tensor, is_tag);
    }
    for (const auto& state : states) refuse_if_hidden(*state, given, action, where);
    collect_claims();
  }

  [[nodiscard]] const std::vector<Claim>& claims() const { return claims_; }
  /// The given tensors that are no tags and no owner's.
  [[nodiscard]] const NamedTensors& others() const { return others_; }

  /// Those of optimizers whose state was given as copies.
  [[nodiscard]] const NamedTensors& copied_tags() const { return copied_tags_; }

  /// The identity by which a file of `entries` knows `owner`, if it has a tag for it.
  [[nodiscard]] std::optional<std::string> identity_in(const safetensors::Entries& entries,
                                                       const Owner& owner) const {
    if (entries.contains(owner.tag_start + owner.identity)) return owner.identity;
    const std::string kind =
        owner.tag_start + owner.identity.substr(0, owner.identity.rfind('-') + 1);
    // Its options may have changed since, but only they tell several of a kind apart.
    const auto is_of_kind = [&](auto entry) {
      return entry != entries.end() && entry->first.starts_with(kind);
    };
    const auto first = entries.lower_bound(kind);
    if (!is_of_kind(first) || is_of_kind(std::next(first))) return std::nullopt;
    const auto is_rival = [&](const auto& other) {
      return (other.second.tag_start + other.second.identity).starts_with(kind);
    };
    if (std::ranges::count_if(owners_, is_rival) != 1) return std::nullopt;
    return first->first.substr(owner.tag_start.size());
  }

 private:
  bool find_optimizer(std::string_view name, const Tensor& tensor, bool is_tag) {
    const auto found = by_address_.find(TensorAccess::address(tensor));
    if (found == by_address_.end()) return false;
    const auto& [state, own_name] = found->second;
    const auto prefix = is_tag ? before_tag(name, kOptimizerTag) : before_ending(name, own_name);
    if (!prefix) return false;
    add(state.get(), *prefix, kOptimizerTag, state->identity, state->tensors, is_tag).optimizer =
        state;
    state->is_unused = false;
    return true;
  }

  void find_device(std::string_view name, const Tensor& tensor, bool is_tag) {
    const auto prefix = is_tag ? before_tag(name, kRandomTag) : before_ending(name, kRandomState);
    if (!prefix) return;
    const Device& device = tensor.device();
    const NamedTensors state{*random_state(device).find(kRandomState)};
    if (!is_tag && !runtime::same_elements(state.begin()->second, tensor)) return;
    add(&device.impl(), *prefix, kRandomTag, random_identity(device), state, is_tag);
  }

  Owner& add(const void* which, std::string_view prefix, std::string_view tag,
             const std::string& identity, const NamedTensors& tensors, bool is_tag) {
    const auto [place, is_new] = owners_.try_emplace({which, std::string(prefix)});
    Owner& owner = place->second;
    owner.gave_tag = owner.gave_tag || is_tag;
    if (!is_new) return owner;
    owner.identity = identity;
    owner.tag_start = fmt::format("{}{}", prefix, tag);
    for (const auto& [name, tensor] : tensors) {
      owner.tensors.emplace(fmt::format("{}{}", prefix, name), tensor);
    }
    return owner;
  }

  // An optimizer without a tag of its own can vanish in a union. Its parameters then show that.
  void refuse_if_hidden(const ops::SavedState& state, const NamedTensors& given,
                        std::string_view action, SourceLine where) const {
    if (!state.is_unused) return;
    const Tensor& first = state.parameters.front();
    const auto is_first = [&](const Tensor& other) { return runtime::same_elements(first, other); };
    if (std::ranges::none_of(given, is_first, &NamedTensors::value_type::second)) return;
    bool is_hidden = false;
    for (const auto& [key, owner] : owners_) {
      if (!owner.optimizer) continue;
      if (std::ranges::any_of(owner.optimizer->parameters, is_first)) return;
      // One with a name of its own would have been seen.
      const NamedTensors& taken = owner.optimizer->tensors;
      const auto is_taken = [&](const auto& own) { return taken.contains(own.first); };
      if (!std::ranges::all_of(state.tensors, is_taken)) continue;
      is_hidden = is_hidden || !state.had_tag || owner.identity == state.identity;
    }
    if (!is_hidden) return;
    throw InvalidArgument(fmt::format(
        "{} ({}): the state of the optimizer of {} has the same names as another optimizer's, "
        "which took its place: make both before calling state(), and if they are alike in their "
        "parameters' names, shapes and options, put a prefix before the names of one",
        action, to_string(where), quote(runtime::name_of(first))));
  }

  void collect_claims() {
    std::map<std::string_view, std::vector<Claim>> by_name;
    for (const auto& [key, owner] : owners_) {
      for (const auto& [name, tensor] : owner.tensors) {
        const auto given = others_.find(name);
        if (given == others_.end()) continue;
        by_name[name].push_back(
            {&owner, name, tensor, runtime::same_elements(given->second, tensor), false});
      }
    }
    for (auto& [name, claims] : by_name) {
      if (std::ranges::none_of(claims, &Claim::holds_name)) continue;  // The caller's own tensor.
      others_.erase(others_.find(name));
      for (Claim& claim : claims) claim.is_contested = claims.size() > 1;
      claims_.insert(claims_.end(), claims.begin(), claims.end());
    }
  }

  std::map<const void*, std::pair<std::shared_ptr<ops::SavedState>, std::string_view>> by_address_;
  std::map<std::pair<const void*, std::string>, Owner> owners_;  // With each prefix that they have.
  NamedTensors others_;
  NamedTensors copied_tags_;
  std::vector<Claim> claims_;
};

// Copies lead to no optimizer, so what their union lost is gone, unless they came from a file.
void keep_copied_tags(const Owners& owners, NamedTensors& named, SourceLine where) {
  std::set<std::string_view> prefixes;
  for (const auto& [tag, tensor] : owners.copied_tags()) {
    const std::string_view ending = std::string_view(tag).substr(tag.rfind('@'));
    const auto is_its_own = [&](const auto& other) { return other.first.ends_with(ending); };
    if (std::ranges::any_of(owners.others(), is_its_own)) {
      named.emplace(tag, tensor);
    } else if (!prefixes.insert(before_tag(tag, kOptimizerTag).value_or("")).second) {
      throw InvalidArgument(fmt::format(
          "saving a checkpoint ({}): these are copies of the states of two optimizers, whose union "
          "has lost a learning rate and a step count: put a prefix before the names of one",
          to_string(where)));
    }
  }
}

bool has_tags_like(const safetensors::Entries& entries, const Owner& owner) {
  const auto first = entries.lower_bound(owner.tag_start);
  return first != entries.end() && first->first.starts_with(owner.tag_start);
}

}  // namespace

NamedTensors named_for_saving(const NamedTensors& given, SourceLine where) {
  const Owners owners(given, "saving a checkpoint", where);
  NamedTensors named = owners.others();
  keep_copied_tags(owners, named, where);
  for (const auto& [owner, name, tensor, holds_name, is_contested] : owners.claims()) {
    const std::string own = is_contested ? qualified(name, owner->identity) : std::string(name);
    if (!named.emplace(own, tensor).second) {
      throw InvalidArgument(fmt::format(
          "saving a checkpoint ({}): two tensors would be called {}: put a prefix before the names "
          "of one optimizer's state",
          to_string(where), quote(own)));
    }
    if (!is_contested && !owner->gave_tag) continue;
    named.try_emplace(owner->tag_start + owner->identity,
                      tensor.device().empty({0}, {.dtype = tensor.dtype()}, where));
  }
  return named;
}

NamedTensors named_for_loading(const NamedTensors& given, const safetensors::Entries& entries,
                               SourceLine where) {
  const Owners owners(given, "loading a checkpoint", where);
  NamedTensors named = owners.others();
  for (const auto& [owner, name, tensor, holds_name, is_contested] : owners.claims()) {
    const std::optional<std::string> identity = owners.identity_in(entries, *owner);
    std::string own = qualified(name, identity.value_or(owner->identity));
    if (!entries.contains(own)) {
      // A file without tags has one tensor for the name: that of the owner which held it.
      const bool has_tags = has_tags_like(entries, *owner);
      if (!has_tags && !holds_name) continue;
      if (!has_tags || !is_contested || identity) own = name;
    }
    if (!entries.contains(own) && owner->optimizer && ops::names_optional_state(name)) continue;
    // Two owners cannot share an entry, so the second one's is missing.
    if (!named.emplace(own, tensor).second) named.emplace(qualified(name, owner->identity), tensor);
  }
  return named;
}

bool names_tag(std::string_view name) {
  // A caller may have renamed what comes before.
  return before_tag(name, "tag@").has_value();
}

bool names_training_state(std::string_view name) {
  return ops::names_optimizer_state(name) ||
         name.substr(0, name.rfind('@')).ends_with(kRandomState) || name.ends_with(kRandomState);
}

}  // namespace reprise
