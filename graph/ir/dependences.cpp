#include "graph/ir/dependences.h"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <optional>
#include <utility>

#include "graph/ir/range_map.h"

namespace reprise::graph {
namespace {

constexpr VertexId kNoVertex = std::numeric_limits<VertexId>::max();

// Many wide reads of a buffer cut into many slices would take quadratic time. Once reads have
// visited this many pieces, a read merges those it covers: a safe order, but no longer the weakest.
constexpr std::ptrdiff_t kVisitsAtFirst = std::ptrdiff_t{1} << 16U;
constexpr std::ptrdiff_t kVisitsPerRead = 4;

struct History {
  VertexId writer = kNoVertex;
  VertexId readers = kNoVertex;  // Since that write.
};

class Finder {
 public:
  Finder(const Graph& graph, std::span<const std::size_t> offsets_bytes)
      : buffers_(graph.buffers),
        offsets_bytes_(offsets_bytes),
        histories_(graph),
        vacated_(offsets_bytes.size()) {}

  void add_node(NodeId node, std::span<const Access> accesses) {
    inputs_.clear();
    for (const Access& access : accesses) collect_inputs(access);
    std::erase(inputs_, kNoVertex);
    const VertexId vertex = dependences_.add(node, inputs_);
    for (const Access& access : accesses) record(access, vertex);
  }

  Dependences finish() && { return std::move(dependences_); }

 private:
  VertexId join(VertexId first, VertexId second) {
    if (first == kNoVertex || first == second) return second;
    if (second == kNoVertex) return first;
    return dependences_.add(kNoNode, std::array{first, second});
  }

  History merge(BufferId buffer, ByteRange range) {
    History merged;
    for (const History& piece : histories_[buffer].pieces(range)) {
      merged.writer = join(merged.writer, piece.writer);
      merged.readers = join(merged.readers, piece.readers);
    }
    histories_[buffer].assign(range, merged);
    return merged;
  }

  // What follows every use of the earlier owners of a temporary's bytes.
  VertexId move_in(BufferId buffer) {
    const std::size_t offset = offsets_bytes_[buffer];
    const ByteRange place{.begin = offset, .end = offset + buffers_[buffer].bytes};
    VertexId vacated = kNoVertex;
    for (const std::optional<BufferId>& owner : owners_.pieces(place)) {
      if (!owner) continue;
      const History uses = merge(*owner, {.end = buffers_[*owner].bytes});
      vacated = join(vacated, join(uses.writer, uses.readers));
    }
    owners_.assign(place, buffer);
    return vacated;
  }

  void collect_inputs(const Access& access) {
    if (!offsets_bytes_.empty() && buffers_[access.buffer].residence == Residence::temporary) {
      std::optional<VertexId>& vacated = vacated_[access.buffer];
      if (!vacated) vacated = move_in(access.buffer);
      inputs_.push_back(*vacated);
    }
    RangeMap<History>& history = histories_[access.buffer];
    auto pieces = history.pieces(access.range);
    if (!access.writes) {
      visits_left_ += kVisitsPerRead;
      const std::ptrdiff_t visits = std::ranges::distance(pieces);
      if (visits <= visits_left_) {
        visits_left_ -= visits;
      } else {
        merge(access.buffer, access.range);
        pieces = history.pieces(access.range);
      }
    }
    for (const History& piece : pieces) {
      inputs_.push_back(piece.writer);
      if (access.writes) inputs_.push_back(piece.readers);
    }
  }

  void record(const Access& access, VertexId vertex) {
    RangeMap<History>& history = histories_[access.buffer];
    if (access.writes) {
      history.assign(access.range, {.writer = vertex});
      return;
    }
    for (History& piece : history.pieces(access.range)) piece.readers = join(piece.readers, vertex);
  }

  std::span<const Buffer> buffers_;
  std::span<const std::size_t> offsets_bytes_;
  BufferMaps<History> histories_;
  RangeMap<std::optional<BufferId>> owners_{std::pmr::new_delete_resource()};
  std::vector<std::optional<VertexId>> vacated_;
  std::ptrdiff_t visits_left_ = kVisitsAtFirst;
  std::vector<VertexId> inputs_;
  Dependences dependences_;
};

}  // namespace

VertexId Dependences::add(NodeId node, std::span<const VertexId> inputs) {
  nodes_.push_back(node);
  inputs_.insert(inputs_.end(), inputs.begin(), inputs.end());
  starts_.push_back(inputs_.size());
  return vertex_count() - 1;
}

Dependences find_dependences(const Graph& graph, const Accesses& accesses,
                             std::span<const std::size_t> offsets_bytes) {
  Finder finder(graph, offsets_bytes);
  for (NodeId node = 0; node < graph.nodes.size(); ++node) finder.add_node(node, accesses.of(node));
  return std::move(finder).finish();
}

}  // namespace reprise::graph
