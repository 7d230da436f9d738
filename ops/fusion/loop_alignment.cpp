#include "ops/fusion/loop_alignment.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "graph/ir/uses.h"
#include "ops/base/order.h"

namespace reprise::ops {
namespace {

using graph::Operand;

constexpr int kNoAxis = -1;

/// A factor of an axis of the host.
struct Piece {
  std::int64_t size = 1;
  int host_axis = 0;
  std::int64_t host_step = 1;
  int guest_axis = kNoAxis;
  std::int64_t guest_step = 0;
};

// The operands that follow the elements.
std::vector<Operand*> indexed_operands(Loop& loop) {
  std::vector<Operand*> operands;
  for (std::size_t read = 0; read < loop.reads.size(); ++read) {
    if (loop.expression.loads(read)) operands.push_back(&loop.reads[read]);
  }
  for (Operand& write : loop.writes) operands.push_back(&write);
  return operands;
}

// Appends the pieces of one axis of `seen`, the innermost first, each within one axis of `guest`.
bool cut_axis(const Layout& seen, int axis, const IndexMap& guest, std::vector<Piece>& pieces) {
  Piece piece{.size = seen.shape[axis], .host_axis = axis};
  const std::span strides = std::span(guest.strides).first(guest.rank);
  while (piece.size > 1 && seen.strides[axis] != 0) {
    const std::int64_t stride = seen.strides[axis] * piece.host_step;
    const auto within = std::ranges::find_if(strides, [&](auto own) { return own <= stride; });
    if (within == strides.end() || *within == 0 || stride % *within != 0) return false;
    piece.guest_axis = static_cast<int>(within - strides.begin());
    piece.guest_step = stride / *within;
    const std::int64_t room = guest.sizes[piece.guest_axis];
    if ((piece.size - 1) * piece.guest_step < room) break;
    const std::int64_t fitting = room / piece.guest_step;
    if (fitting < 2 || room % piece.guest_step != 0 || piece.size % fitting != 0) return false;
    pieces.push_back(piece);
    pieces.back().size = fitting;
    piece.size /= fitting;
    piece.host_step *= fitting;
  }
  pieces.push_back(piece);
  return true;
}

/// Which element of the guest each one of the host takes.
struct Mapping {
  std::vector<Piece> pieces;  ///< The outermost first.
  std::array<std::int64_t, Dims::kMaxRank> start{};

  /// `guest` walks the linking operand, from which the host's view starts `skipped` elements on.
  static std::optional<Mapping> find(const Layout& seen, std::int64_t skipped,
                                     const IndexMap& guest) {
    Mapping mapping;
    for (int axis = seen.shape.rank(); axis-- > 0;) {
      if (!cut_axis(seen, axis, guest, mapping.pieces)) return std::nullopt;
    }
    std::ranges::reverse(mapping.pieces);
    for (int axis = 0; axis < guest.rank && guest.count > 1; ++axis) {
      mapping.start[axis] = skipped / guest.strides[axis];
      skipped %= guest.strides[axis];
      std::int64_t last = mapping.start[axis];
      for (const Piece& piece : mapping.pieces) {
        if (piece.guest_axis == axis) last += (piece.size - 1) * piece.guest_step;
      }
      if (last >= guest.sizes[axis]) return std::nullopt;
    }
    if (skipped != 0 || mapping.pieces.size() > Dims::kMaxRank) return std::nullopt;
    return mapping;
  }

  [[nodiscard]] Shape shape() const {
    Shape result;
    for (const Piece& piece : pieces) result.push_back(piece.size);
    return result;
  }

  [[nodiscard]] Strides of_host(const Strides& strides) const {
    Strides result;
    for (const Piece& piece : pieces) result.push_back(strides[piece.host_axis] * piece.host_step);
    return result;
  }

  [[nodiscard]] Strides of_guest(const IndexMap& map) const {
    Strides result;
    for (const Piece& piece : pieces) {
      result.push_back(
          piece.guest_axis == kNoAxis ? 0 : map.strides[piece.guest_axis] * piece.guest_step);
    }
    return result;
  }

  [[nodiscard]] std::int64_t start_of(const IndexMap& map) const {
    std::int64_t offset = 0;
    for (int axis = 0; axis < map.rank; ++axis) offset += start[axis] * map.strides[axis];
    return offset;
  }
};

}  // namespace

std::optional<AlignedLoops> align_loops(Loop host, Operand seen, Loop guest, Operand own) {
  if (seen.buffer != own.buffer || seen.layout.dtype != own.layout.dtype ||
      seen.offset_bytes < own.offset_bytes || !graph::is_nested(own.layout)) {
    return std::nullopt;
  }
  if (seen == own) {
    return AlignedLoops{
        .host = std::move(host), .guest = std::move(guest), .one_to_one = true, .same_order = true};
  }

  // After the operands come the index maps of `own` and, if they matter, of the numbers of the
  // elements.
  const std::vector<Operand*> operands = indexed_operands(guest);
  const Dims order = axes_in_memory(guest.shape, {&own.layout, 1});
  std::vector<Strides> strides;
  strides.reserve(operands.size() + 2);
  for (const Operand* operand : operands) {
    strides.push_back(permuted(operand->layout.strides, order));
  }
  strides.push_back(permuted(own.layout.strides, order));
  if (guest.is_ordered()) strides.push_back(permuted(Layout::dense(guest.shape).strides, order));
  const std::vector<IndexMap> maps = collapse(permuted(guest.shape, order), strides);

  const std::size_t gap_bytes = seen.offset_bytes - own.offset_bytes;
  const std::size_t element_bytes = size_bytes(own.layout.dtype);
  if (gap_bytes % element_bytes != 0) return std::nullopt;
  const std::optional<Mapping> mapping = Mapping::find(
      seen.layout, static_cast<std::int64_t>(gap_bytes / element_bytes), maps[operands.size()]);
  if (!mapping) return std::nullopt;

  const bool one_to_one = host.count() == guest.count() && graph::is_nested(seen.layout);
  const Shape shape = host.shape = guest.shape = mapping->shape();
  for (Operand* operand : indexed_operands(host)) {
    operand->layout.strides = mapping->of_host(operand->layout.strides);
    operand->layout.shape = shape;
  }
  for (std::size_t index = 0; index < operands.size(); ++index) {
    Layout& layout = operands[index]->layout;
    layout.strides = mapping->of_guest(maps[index]);
    layout.shape = shape;
    operands[index]->offset_bytes += mapping->start_of(maps[index]) * size_bytes(layout.dtype);
  }
  const bool same_order =
      one_to_one && guest.is_ordered() &&
      Layout{.shape = shape, .strides = mapping->of_guest(maps.back())}.is_dense();
  return AlignedLoops{.host = std::move(host),
                      .guest = std::move(guest),
                      .one_to_one = one_to_one,
                      .same_order = same_order};
}

}  // namespace reprise::ops
