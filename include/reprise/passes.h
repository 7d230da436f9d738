#pragma once

#include <cstdint>
#include <set>
#include <string_view>

#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// A way in which a recorded step is made faster or smaller. Later releases may add more. None
/// changes a random draw, or a result by more than the order and the rounding of its sums do, and
/// on a deterministic device none changes a bit.
enum class Pass : std::uint8_t {
  share_values,      ///< Computes once what the step would compute again.
  merge_products,    ///< Makes one matmul of a sum of matmuls, such as a cell's weight gradients.
  fuse_epilogues,    ///< Lets a matmul do the elementwise work on its product.
  fuse_loss,         ///< Gets cross-entropy and its gradient from one pass over the logits.
  elide_copies,      ///< Makes a value where it would be copied to, or reads it where it is.
  fuse_elementwise,  ///< Makes one kernel of elementwise ops, casts, norms and reductions.
  recompute_cheap,   ///< Computes a value again where that costs less than storing it.
  bucket_gradients,  ///< Makes the tensors of an `all_reduce` in one piece of memory.
  reorder,           ///< Starts updates and collectives as soon as their operands are ready.
  work_in_place,     ///< Writes a result over an operand that nothing needs any more.
  tune,              ///< On a GPU, times the libraries' algorithms and keeps the fastest.
  launch_early,      ///< On a GPU, starts Reprise's kernels while the one before still runs.
  recognize_attention,  ///< Finds attention that is written out, repeated keys and causal masks.
  merge_siblings,       ///< Makes one matmul of those that share an input, such as q, k and v.
  pad_matmuls,          ///< Pads an unaligned size once for all the matmuls that have it.
  fuse_joins,           ///< Applies elementwise ops to the parts of a join, and joins the results.
  batch_small_ops,      ///< Makes a few launches of many small, independent ops.
  drop_activations,     ///< Spends up to 2% of the time on making activations again, for memory.
  chunk_loss,           ///< Makes large logits and their gradient a few rows at a time.
  trim_filters,         ///< Leaves out the taps of a filter that meet only padding.
  unfold_images,        ///< Makes channels of the patches of an image that has only a few.
  carry_casts,          ///< Has an update write the 16-bit weight that the next step reads.
};

[[nodiscard]] std::set<Pass> all_passes();

/// Its name in the enumeration.
[[nodiscard]] std::string_view to_string(Pass pass) noexcept;

}  // namespace reprise
