#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "io/checkpoint_files.h"
#include "reprise/tensor.h"

namespace reprise {

/// Reads the elements of a file's entries in the dtypes of tensors that they fit.
class ElementReader {
 public:
  /// `file` outlives it.
  explicit ElementReader(const CheckpointFiles& file) : file_(&file) {}

  /// Fills `to` from element `first` on.
  void read(const safetensors::Entry& entry, DType dtype, std::int64_t first,
            std::span<std::byte> to);

  /// Whether two entries would give `tensor` the same bits.
  [[nodiscard]] bool agree(const safetensors::Entry& a, const safetensors::Entry& b,
                           const Tensor& tensor);

  /// A finite element that would be infinite in `tensor`. It reads nothing if the dtypes allow
  /// none.
  [[nodiscard]] std::optional<double> first_overflow(const safetensors::Entry& entry,
                                                     const Tensor& tensor);

 private:
  /// So many elements of type `From`, until the next call.
  template <class From>
  std::span<const std::byte> fetch(const safetensors::Entry& entry, std::int64_t first,
                                   std::size_t count);

  const CheckpointFiles* file_;
  std::vector<std::byte> stored_;
};

}  // namespace reprise
