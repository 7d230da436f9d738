#pragma once

// A step as nodes that read and write buffers: what is recorded, and what is planned. Passes that
// need its meaning work on value_graph.h in between. Nothing in this folder knows a device or a
// concrete op.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/label.h"
#include "reprise/shape.h"

namespace reprise::graph {

using BufferId = std::uint32_t;
using NodeId = std::uint32_t;

enum class Residence : std::uint8_t {
  temporary,  ///< Lives within one step, at a planned offset of the arena.
  external,   ///< Outlives the step: a weight, an input or an output. Two never overlap.
};

struct Node;

struct Buffer {
  std::string name;
  std::size_t bytes = 0;
  Residence residence = Residence::temporary;
  /// For a weight's 16-bit copy that each step leaves for the next: the cast whose result it must
  /// hold when a step begins.
  std::shared_ptr<const Node> carried_cast;
};

/// A tensor as a node sees it. It counts as touching every byte from its first element to its last.
struct Operand {
  BufferId buffer = 0;
  std::size_t offset_bytes = 0;
  Layout layout;

  [[nodiscard]] std::size_t end_bytes() const { return offset_bytes + layout.extent_bytes(); }

  /// A broadcast operand spans fewer bytes than it has elements, and one with gaps spans more.
  [[nodiscard]] std::size_t moved_bytes() const {
    const auto count = static_cast<std::size_t>(layout.element_count());
    return std::min(layout.extent_bytes(), count * size_bytes(layout.dtype));
  }

  friend bool operator==(const Operand&, const Operand&) = default;
};

/// The least work that a node must do.
struct Cost {
  double flops = 0;
  double bytes = 0;
};

/// What a node computes, as far as passes need to know. It never changes.
class Operation {
 public:
  Operation() = default;
  virtual ~Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  Operation(Operation&&) = delete;
  Operation& operator=(Operation&&) = delete;

  /// Such as "matmul". It outlives the operation.
  [[nodiscard]] virtual std::string_view kind() const = 0;

  /// Its settings in a few words, for listings.
  [[nodiscard]] virtual std::string detail() const { return {}; }

  /// Whether `other` gives the same results on the same operands.
  [[nodiscard]] virtual bool equals(const Operation& other) const { return this == &other; }

  /// Whether it does nothing but compute its writes from its reads, so that it may run again.
  [[nodiscard]] virtual bool repeatable() const { return false; }

  /// Whether other processes take part. It then has a lane of its own, and may wait for long.
  [[nodiscard]] virtual bool communicates() const { return false; }

  /// Whether a write may be the very elements of a read, if the two have one layout.
  [[nodiscard]] virtual bool may_overwrite(std::size_t /*read*/, std::size_t /*write*/) const {
    return false;
  }
};

/// An op as the program issued it, before a pass fused it into another's node.
struct Absorbed {
  std::string kind;
  Label label;
};

struct Node {
  std::shared_ptr<const Operation> operation;
  Label label;
  std::vector<Operand> reads;
  /// A write may be partial and may read first, so it never makes an earlier write dead.
  std::vector<Operand> writes;
  /// A temporary that this node alone uses, in whole.
  std::optional<BufferId> workspace;
  Cost cost;
  /// Otherwise the host runs it at every step, alone: after all earlier nodes and before all later.
  bool capturable = true;
  std::vector<Absorbed> absorbed;
};

/// Running the nodes one after another in this order defines the step's meaning.
struct Graph {
  std::vector<Buffer> buffers;
  std::vector<Node> nodes;
};

}  // namespace reprise::graph
