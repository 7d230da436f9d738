#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/optimizer/shards.h"
#include "record/issue.h"
#include "reprise/optimizers.h"

namespace reprise::ops {

/// The gradients of one call of `step`.
struct Gradients {
  std::vector<Tensor> values;
  /// A floating scalar. Unless it is zero, a bad index has spoiled them and nothing may change.
  Tensor fault;
};

/// The copies of an optimizer's parameters on the ranks of a job.
class Replicas {
 public:
  /// Checks `options`. `call` is that of the optimizer's constructor.
  Replicas(const runtime::Call& call, const std::optional<DataParallel>& options,
           std::span<const Tensor> parameters, bool is_elementwise);

  /// Null unless the optimizer's state is sharded.
  [[nodiscard]] const Shards* shards() const { return shards_ ? &*shards_ : nullptr; }
  [[nodiscard]] int count() const { return options_ ? options_->ranks.size() : 1; }

  /// Checks that all ranks have the same `settings` and parameters, and gives them rank 0's values.
  void align(std::string settings, std::span<const Tensor> parameters, SourceLine where) const;

  /// The sums over the ranks, or this rank's shards of them, in the dtype in which they travelled.
  /// Every rank is told of a bad index on any. In eager work, if any rank `has_bad_index` to throw,
  /// all throw before they send.
  [[nodiscard]] Gradients sum(std::span<const Tensor> parameters, const Gradients& own,
                              bool has_bad_index, SourceLine where) const;

  /// The joint 2-norm of the whole gradients, from what `sum` gave of them.
  [[nodiscard]] Tensor norm(const runtime::Call& call, std::span<const Tensor> sums) const;

 private:
  std::optional<DataParallel> options_;
  std::optional<Shards> shards_;
};

}  // namespace reprise::ops
