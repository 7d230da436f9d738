#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "reprise/scope.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// `tensor` as a starting point for gradients: ops on the result remember how they used it. It
/// shares the memory of `tensor`, which must be of a floating dtype, and not its history.
[[nodiscard]] Tensor track_gradient(const Tensor& tensor, SourceLine where = SourceLine::current());

/// `tensor` as a constant, through which no gradient passes. It shares the memory of `tensor`.
[[nodiscard]] Tensor stop_gradient(const Tensor& tensor);

/// While it lives, this thread's ops keep no history and give constants, and a write in place is
/// like `assign`. A program that is called meanwhile gives constants too, but its body runs as
/// ever: a plan is the same for every caller.
class NoGradients {
 public:
  NoGradients();
  ~NoGradients();
  NoGradients(const NoGradients&) = delete;
  NoGradients& operator=(const NoGradients&) = delete;
  NoGradients(NoGradients&&) = delete;
  NoGradients& operator=(NoGradients&&) = delete;

  /// Whether one is in force on this thread.
  [[nodiscard]] static bool active() noexcept;

 private:
  bool outer_;
};

/// For memory that the host has just lent and may write itself: `count` returns a number that grows
/// with each such write. A gradient that needs an older value is then an error.
void watch_writes(const Tensor& borrowed, std::function<std::uint64_t()> count);

struct GradientOptions {
  /// Allows another call for the same ops, and gives the gradients a history of their own, so that
  /// a later loss may be computed from them. Otherwise the ops' history, and the memory that it
  /// holds, is released, and such a loss is an error unless it takes them through `stop_gradient`.
  bool keep_history = false;
  /// Gives zeros for a tracked target that the loss does not depend on, as PyTorch's
  /// `materialize_grads` does. Otherwise that is an error.
  bool allow_unused = false;
};

/// The gradient of `loss`, which has one element, for each of `targets`: tensors from
/// `track_gradient`, or computed from such. It issues ordinary ops, so it runs at once or is
/// recorded like any other, in the backward phase. It throws if the loss has no history, or
/// depends on a tensor that was overwritten since or on an op that has no gradient.
///
/// Gradients of gradients, of any order, pass elementwise ops, matmuls, reductions, views, softmax
/// and convolutions. Through any other op they are an error that names it.
[[nodiscard]] std::vector<Tensor> gradients(const Tensor& loss, const std::vector<Tensor>& targets,
                                            const GradientOptions& options = {},
                                            SourceLine where = SourceLine::current());

/// `gradients` for a loss that lies elsewhere, as in a host's own backward pass. `result_gradient`
/// is that loss's gradient for `result`, and has its shape and dtype. Nothing is copied to tidy the
/// gradients: they may have any strides and share memory with any tensor, so do not write them.
[[nodiscard]] std::vector<Tensor> pull_back(const Tensor& result, const Tensor& result_gradient,
                                            const std::vector<Tensor>& targets,
                                            const GradientOptions& options = {},
                                            SourceLine where = SourceLine::current());

}  // namespace reprise
