#pragma once

// The traffic of an optimizer whose state is sharded: a reduce-scatter of the gradients, and after
// the update an all-gather of the parameters. A rank's shard of a parameter has that parameter's
// shape if it is all of it, and else one axis.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/optimizer/partition.h"
#include "reprise/optimizers.h"

namespace reprise::ops {

class Shards {
 public:
  Shards(const DataParallel& options, std::span<const Tensor> parameters, bool splits_parameters);

  [[nodiscard]] const Communicator& ranks() const { return ranks_; }
  [[nodiscard]] const Partition& partition() const { return partition_; }

  /// Of this rank's shard of a parameter.
  [[nodiscard]] Shape shape_of(std::size_t parameter) const;

  /// This rank's shard of each parameter, to be read.
  [[nodiscard]] std::vector<Tensor> of_parameters(SourceLine where) const;

  /// This rank's shard of each gradient's sum over the ranks.
  [[nodiscard]] std::vector<Tensor> reduce(std::span<const Tensor> gradients,
                                           SourceLine where) const;

  /// Overwrites the parameters with the `shards` of all ranks.
  void gather(std::span<const Tensor> shards, SourceLine where) const;

 private:
  /// Where this rank's shard starts in its row of a bucket.
  [[nodiscard]] std::int64_t offset_in_row(std::size_t parameter,
                                           const Partition::Bucket& bucket) const;

  Communicator ranks_;
  DType dtype_;  ///< Of the gradients on their way.
  std::vector<Tensor> parameters_;
  Partition partition_;
};

}  // namespace reprise::ops
