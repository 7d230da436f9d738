#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <ranges>

#include "graph/accesses.h"

namespace reprise::graph {

/// A value for each byte, at first `Value{}`, kept as pieces that share one value.
template <typename Value>
class RangeMap {
 public:
  /// The values of the pieces that make up `range`, to read or change until the next call.
  [[nodiscard]] auto pieces(ByteRange range) {
    const auto first = cut(range.begin);
    return std::ranges::subrange(first, cut(range.end)) | std::views::values;
  }

  /// Makes `range`, which is not empty, one piece. A visit of its pieces followed by this call
  /// takes amortized logarithmic time.
  void assign(ByteRange range, const Value& value) {
    const auto first = cut(range.begin);
    pieces_.erase(std::next(first), cut(range.end));
    first->second = value;
  }

 private:
  auto cut(std::size_t at) {
    const auto next = pieces_.upper_bound(at);
    return pieces_.try_emplace(next, at,
                               next == pieces_.begin() ? Value{} : std::prev(next)->second);
  }

  std::map<std::size_t, Value> pieces_;  // Each reaches from its key to the next key.
};

}  // namespace reprise::graph
