#pragma once

// What a checkpoint must know of optimizers, whose states all use the same names. See
// io/state_names.h.

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ops/optimizer/partition.h"
#include "reprise/communicator.h"
#include "reprise/tensor.h"

namespace reprise::ops {

inline constexpr std::string_view kStatePrefix = "optimizer.";
// The roles that a file may lack, since an optimizer can do without them.
inline constexpr std::string_view kRateRatios = "rate_ratios";
inline constexpr std::string_view kRemainder = "remainder";
inline constexpr std::string_view kSummedRanks = "summed_ranks";
/// What a dot and the user's own name follow, in the roles of a `CustomOptimizer`.
inline constexpr std::string_view kCustomRole = "custom";

/// What an identity follows in the name of an empty entry that sharded state has. It is in no file,
/// and is there because a copy of a shard cannot be told from whole state.
inline constexpr std::string_view kShardMark = "optimizer.shards.tag@";

/// Float32 state of which each rank has a part, and a file has all. The part's storage holds this.
struct Shard {
  Layout own;
  Shape whole;
  Communicator ranks;
  /// What each rank has. They follow each other.
  std::vector<ElementRange> shares;
};

/// The state of one optimizer. Others use it only once it `is_listed`, and only the marks change
/// from then on.
struct SavedState {
  /// The same in any process: digests of the rule with the parameters, a dash, and of the options.
  std::string identity;
  NamedTensors tensors;
  Tensor shard_mark;  ///< Undefined unless any of `tensors` is a shard. It passes for one.
  std::vector<Tensor> parameters;

  std::atomic<bool> is_listed = false;
  /// Whether the latest listing had a tag, and whether no checkpoint has met the state since.
  std::atomic<bool> had_tag = false;
  std::atomic<bool> is_unused = false;
};

/// Makes `state`, which has its identity, known to the process.
void publish(const std::shared_ptr<SavedState>& state);

/// `Optimizer::state`. A tag is empty, has the address of the state's first rate, and holds
/// `state`.
[[nodiscard]] NamedTensors list_tensors(const std::shared_ptr<SavedState>& state);

/// The living states whose tensors have been listed.
[[nodiscard]] std::vector<std::shared_ptr<SavedState>> listed_states();

/// Whether `name` is one of an optimizer's, after any prefix.
[[nodiscard]] bool names_optimizer_state(std::string_view name);

/// Likewise, for the roles that a file may lack.
[[nodiscard]] bool names_optional_state(std::string_view name);

}  // namespace reprise::ops
