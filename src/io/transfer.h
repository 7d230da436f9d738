#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "reprise/scope.h"
#include "reprise/tensor.h"

namespace reprise {

/// Moves the elements of tensors between their devices and the host in row-major order, one piece
/// at a time, so that the memory that it needs does not grow with them.
class Transfer {
 public:
  static constexpr std::int64_t kPieceElements = std::int64_t{1} << 19U;

  /// Is given each piece in turn, and the index of its first element.
  using Visit = std::function<void(std::int64_t first, std::span<std::byte> piece)>;

  /// Takes all the memory that moving any of `tensors` needs, so that none runs out part way.
  Transfer(const NamedTensors& tensors, SourceLine where);

  /// Hands the elements of `tensor` to `take`.
  void download(const Tensor& tensor, const Visit& take);

  /// Overwrites `tensor` with what `fill` writes.
  void upload(const Tensor& tensor, const Visit& fill);

 private:
  /// A dense tensor like `piece`, on its device.
  [[nodiscard]] Tensor staging_for(const Tensor& piece) const;
  [[nodiscard]] std::span<std::byte> host_for(const Tensor& piece);

  SourceLine where_;
  std::vector<std::byte> host_;
  /// One for each device that has a strided tensor.
  std::vector<Tensor> staging_;
};

}  // namespace reprise
