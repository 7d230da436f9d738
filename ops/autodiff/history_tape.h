#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/ir/gradients.h"
#include "record/issue.h"
#include "tensor/history.h"

namespace reprise::ops {

/// Everything that a gradient can reach from one value, as a tape.
class HistoryTape {
 public:
  /// All that is untracked, or not behind the root, is this one value.
  static constexpr graph::ValueId kConstant = 0;

  /// Rejects, through `call`, a history that gradients cannot pass.
  HistoryTape(const runtime::Call& call, runtime::Lineage root);

  [[nodiscard]] const graph::Tape& tape() const { return tape_; }
  [[nodiscard]] const std::shared_ptr<runtime::Origin>& origin(std::size_t step) const {
    return origins_[step];
  }
  [[nodiscard]] graph::ValueId root() const { return value_of(root_); }

  /// The value of each target. That is `kConstant` for one whose gradient is zero. Rejects a target
  /// that the root depends on through a first-order gradient or, unless that is allowed, not at
  /// all.
  [[nodiscard]] std::vector<graph::ValueId> find_targets(const runtime::Call& call,
                                                         std::span<const Tensor> targets,
                                                         bool allow_unused) const;

 private:
  [[nodiscard]] graph::ValueId value_of(const runtime::Lineage& lineage) const;
  void check_first_order(const runtime::Call& call, std::span<const Tensor> targets) const;

  runtime::Lineage root_;
  std::vector<std::shared_ptr<runtime::Origin>> origins_;
  std::unordered_map<const runtime::Origin*, graph::ValueId> first_values_;
  graph::Tape tape_;
};

}  // namespace reprise::ops
