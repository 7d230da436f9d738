#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <memory_resource>
#include <ranges>
#include <type_traits>
#include <vector>

#include "graph/ir/accesses.h"

namespace reprise::graph {

/// A value for each byte, at first `Value{}`, kept as pieces that share one value.
template <typename Value>
class RangeMap {
 public:
  explicit RangeMap(std::pmr::memory_resource* memory) : pieces_(memory) {}

  /// The values of the pieces that make up `range`, to read or change until the next call.
  [[nodiscard]] auto pieces(ByteRange range) {
    const auto first = cut(range.begin);
    return std::ranges::subrange(first, cut(range.end)) | std::views::values;
  }

  /// Makes `range`, which is not empty, one piece. A visit of its pieces followed by this call
  /// takes amortized logarithmic time.
  void assign(ByteRange range, const Value& value) {
    const auto first = cut(range.begin);
    const auto last = cut(range.end);  // It may become the one after `first`.
    pieces_.erase(std::next(first), last);
    first->second = value;
  }

 private:
  auto cut(std::size_t at) {
    const auto next = pieces_.upper_bound(at);
    if (next == pieces_.begin()) return pieces_.emplace_hint(next, at, Value{});
    const auto around = std::prev(next);
    return around->first == at ? around : pieces_.emplace_hint(next, at, around->second);
  }

  std::pmr::map<std::size_t, Value> pieces_;  // Each reaches from its key to the next key.
};

/// A `RangeMap` for each buffer, made at its first use. They are released all at once.
template <typename Value>
  requires std::is_trivially_destructible_v<Value>
class BufferMaps {
 public:
  explicit BufferMaps(const Graph& graph) : maps_(graph.buffers.size()) {}

  [[nodiscard]] RangeMap<Value>& operator[](BufferId buffer) {
    RangeMap<Value>*& map = maps_[buffer];
    if (map == nullptr) {
      map = std::pmr::polymorphic_allocator<>(&memory_).new_object<RangeMap<Value>>(&memory_);
    }
    return *map;
  }

 private:
  std::pmr::monotonic_buffer_resource memory_;
  std::vector<RangeMap<Value>*> maps_;
};

}  // namespace reprise::graph
