#include "collective/pattern.h"

#include "base/layout.h"

namespace reprise::collective {

std::string_view to_string(Kind kind) noexcept {
  switch (kind) {
    case Kind::all_reduce:
      return "all_reduce";
    case Kind::broadcast:
      return "broadcast";
    case Kind::all_gather:
      return "all_gather";
    case Kind::reduce_scatter:
      break;
  }
  return "reduce_scatter";
}

std::vector<std::size_t> packed_offsets_bytes(const Counts& counts, DType dtype) {
  std::vector<std::size_t> offsets{0};
  for (const std::size_t count : counts) {
    offsets.back() = align_up(offsets.back(), kBlockAlignment);
    offsets.push_back(offsets.back() + count * size_bytes(dtype));
  }
  return offsets;
}

}  // namespace reprise::collective
