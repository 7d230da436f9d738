#pragma once

// A file holds sharded state whole, as an optimizer that is not sharded would save it. So it loads
// on any number of ranks, each of which reads its own part.

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "ops/optimizer/saved_state.h"

namespace reprise {

/// Knows the sharded tensors of all living optimizers.
class ShardedState {
 public:
  ShardedState();

  /// Null for a tensor that is whole.
  [[nodiscard]] const ops::ShardedTensor* find(const Tensor& tensor) const;

  /// The shape that `tensor` has in a file.
  [[nodiscard]] const Shape& stored_shape(const Tensor& tensor) const;

 private:
  std::vector<std::shared_ptr<ops::SavedState>> states_;
  // An empty shard has no address.
  std::map<const runtime::Storage*, const ops::ShardedTensor*> by_storage_;
};

/// Brings the sharded tensors of one save to rank 0, a piece at a time.
class ShardGatherer {
 public:
  /// `order` has all tensors of the file. `state` outlives it.
  ShardGatherer(const ShardedState& state, std::span<const NamedTensors::value_type* const> order,
                SourceLine where);

  /// Calls `write`. If any tensor is sharded, every rank must call this, only rank 0 writes, and
  /// all throw if that fails.
  void run(const std::function<void()>& write);

  /// For `write`: appends all of `tensor`, which is the next sharded one.
  void append_whole(const ops::ShardedTensor& tensor, const Append& append);

 private:
  struct Piece {
    const ops::ShardedTensor* tensor;
    int owner;
    ops::ElementRange range;  ///< Within the owner's shard.
  };

  [[nodiscard]] Tensor receive_next();

  SourceLine where_;
  const Communicator* ranks_ = nullptr;
  std::string listing_;
  std::vector<Piece> pieces_;
  std::size_t next_ = 0;
};

}  // namespace reprise
