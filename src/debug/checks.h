#pragma once

// The modes of `Checks`, for eager ops and the nodes of a plan alike.

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "tensor/op.h"

namespace reprise::runtime {

struct NamedMemory {
  std::string name;  ///< As it stands in a message.
  std::span<std::byte> bytes;
};

/// What is checked. All that it refers to outlives the checked kernel.
struct Subject {
  const Op& op;
  const Label& label;
  std::span<const graph::Absorbed> absorbed;
  Signature signature;
  /// For a closure, the memory beyond its operands that nothing else writes while it runs.
  std::vector<NamedMemory> surroundings;
};

[[nodiscard]] bool has_checks(const Device& device);

/// `kernel` under the checks of `device`. Its launch waits, so it cannot be captured, and it must
/// be given the same addresses each time.
[[nodiscard]] Kernel with_checks(const Device& device, Subject subject, Kernel kernel);

/// Waits for `stream`, and returns a copy of `count` elements of its device's memory.
template <class T>
[[nodiscard]] std::vector<T> fetch(backend::Stream& stream, const void* address,
                                   std::size_t count) {
  std::vector<T> elements(count);
  stream.copy(elements.data(), address, count * sizeof(T));
  stream.wait();
  return elements;
}

}  // namespace reprise::runtime
