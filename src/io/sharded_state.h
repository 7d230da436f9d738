#pragma once

// A file holds sharded state whole, as an optimizer that is not sharded would save it. So it loads
// on any number of ranks, each of which reads its own part.

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "ops/optimizer/saved_state.h"

namespace reprise {

/// Null for a tensor that is whole.
[[nodiscard]] const ops::Shard* shard_of(const Tensor& tensor);

/// The shape that `tensor` has in a file.
[[nodiscard]] const Shape& stored_shape(const Tensor& tensor);

/// `given` without its marks of sharded state. Throws `InvalidArgument` if that state was copied.
[[nodiscard]] NamedTensors without_shard_marks(const NamedTensors& given, std::string_view action,
                                               SourceLine where);

/// Brings the sharded tensors of one save to rank 0, a piece at a time.
class ShardGatherer {
 public:
  /// `order` has all tensors of the file, which outlive it.
  ShardGatherer(std::span<const NamedTensors::value_type* const> order, SourceLine where);

  /// Calls `write`. If any tensor is sharded, every rank must call this, only rank 0 writes, and
  /// all throw if that fails.
  void run(const std::function<void()>& write);

  /// For `write`: appends all of the next sharded tensor, of which `shard` is a part.
  void append_whole(const ops::Shard& shard, const Append& append);

 private:
  struct Piece {
    const Tensor* own;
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
