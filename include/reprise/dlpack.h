#pragma once

// Tensors from and to other frameworks, without a copy. The structs are those of <dlpack/dlpack.h>,
// version 1, which only code that looks inside them needs. A stream comes from `cuda::lend`.

#include <optional>

#include "reprise/device.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace REPRISE_API reprise {

/// A tensor over the memory of `foreign`, which it owns from then on unless this throws. It is
/// ordered after all that `producer` holds now; with no producer, the values must be ready in the
/// order of the compute stream. Memory that is marked read-only refuses writes.
///
/// The deleter is called, on any thread, once the last tensor over the memory is gone and the work
/// on it has run. A GPU sees that at its next `from_dlpack` or `Device::wait`.
[[nodiscard]] Tensor from_dlpack(const Device& device, DLManagedTensorVersioned* foreign,
                                 std::optional<LentStream> producer = std::nullopt,
                                 SourceLine where = SourceLine::current());
[[nodiscard]] Tensor from_dlpack(const Device& device, DLManagedTensor* foreign,
                                 std::optional<LentStream> producer = std::nullopt,
                                 SourceLine where = SourceLine::current());

/// Shares the memory of `tensor` until the result's deleter is called, from any thread. `consumer`
/// waits for the work so far. The memory is not used again before `consumer` has passed the call of
/// the deleter, so that stream must outlive the result. With no consumer, the caller does both.
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(const Tensor& tensor,
                                                  std::optional<LentStream> consumer = std::nullopt,
                                                  SourceLine where = SourceLine::current());
/// For a consumer from before DLPack 1. It cannot mark memory as read-only, and so refuses such.
[[nodiscard]] DLManagedTensor* to_unversioned_dlpack(
    const Tensor& tensor, std::optional<LentStream> consumer = std::nullopt,
    SourceLine where = SourceLine::current());

}  // namespace reprise
