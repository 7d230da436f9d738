#pragma once

#include <cstddef>
#include <span>

#include "reprise/context.h"
#include "tensor/op.h"

namespace reprise::runtime {

/// One call of a user's closure: what its `Context` reads from.
struct ClosureCall {
  const ExecOptions& options;
  const Launch& launch;
  Stream stream;
  std::span<std::byte> scratch;
  std::span<std::byte> blas_workspace;
};

/// Calls `closure`, whose context is of a GPU, and throws if it left a launch error behind or broke
/// the capture of its stream.
void call_on_cuda(const Closure& closure, Context& context);

}  // namespace reprise::runtime
