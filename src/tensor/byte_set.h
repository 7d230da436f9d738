#pragma once

#include <cstddef>
#include <map>

#include "reprise/shape.h"

namespace reprise::runtime {

/// Elements at an address. The gaps between them are no part of it.
struct Elements {
  const std::byte* first = nullptr;
  Layout layout;
};

/// A set of addresses. Each call takes time for every unbroken run of its elements.
class ByteSet {
 public:
  [[nodiscard]] bool empty() const { return ends_.empty(); }
  [[nodiscard]] bool overlaps(const Elements& elements) const;
  void add(const Elements& elements);
  /// If it throws, it has only removed too little.
  void remove(const Elements& elements);

 private:
  void remove_run(const std::byte* begin, const std::byte* end);

  std::map<const std::byte*, const std::byte*> ends_;  // Of disjoint runs, by where they begin.
};

}  // namespace reprise::runtime
