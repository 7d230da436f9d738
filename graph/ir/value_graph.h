#pragma once

// A step in SSA form, as passes rewrite it. Each value is made once. A write in place makes the
// next version of a value, so order follows from the values alone, and no pass looks at memory.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/graph.h"

namespace reprise::ir {

using ValueId = std::uint32_t;
using OpId = std::uint32_t;

inline constexpr std::uint32_t kNone = std::numeric_limits<std::uint32_t>::max();

/// Some elements of a value, as an op sees them. Any chain of reshapes, transposes, slices and
/// broadcasts is one view: its offset and strides count along the value's row-major order.
struct View {
  ValueId value = kNone;
  std::size_t offset_bytes = 0;
  Layout layout;

  friend bool operator==(const View&, const View&) = default;
};

struct Value {
  std::string name;
  DType dtype = DType::uint8;
  Shape shape;
  /// None for a value that is there when the step starts.
  OpId producer = kNone;
  /// The version that it replaces, and the one that replaces it.
  ValueId previous = kNone;
  ValueId next = kNone;
  /// For state, an input or a result: what the world outside knows it by.
  std::optional<graph::BufferId> external;
  /// Once for each input.
  std::vector<OpId> users;

  [[nodiscard]] std::size_t bytes() const;
};

struct Op {
  /// Null once the op is erased.
  std::shared_ptr<const graph::Operation> operation;
  Label label;
  std::vector<View> inputs;
  std::vector<View> outputs;
  bool capturable = true;
  std::vector<graph::Absorbed> absorbed;

  /// Whether it does nothing but compute its outputs from its inputs.
  [[nodiscard]] bool is_pure() const;
};

/// The ops are in an order in which each comes after the producers of its inputs. Ids stay valid,
/// but adding an op or a value ends all references to others.
class Graph {
 public:
  /// Those of `buffers` that are external keep their ids when the graph is lowered.
  explicit Graph(std::vector<graph::Buffer> buffers = {}) : buffers_(std::move(buffers)) {}

  [[nodiscard]] const Op& op(OpId id) const { return ops_[id]; }
  [[nodiscard]] const Value& value(ValueId id) const { return values_[id]; }
  [[nodiscard]] const Value& value(const View& view) const { return values_[view.value]; }
  [[nodiscard]] std::size_t op_count() const { return ops_.size(); }
  [[nodiscard]] std::size_t value_count() const { return values_.size(); }
  [[nodiscard]] const std::vector<graph::Buffer>& buffers() const { return buffers_; }

  [[nodiscard]] OpId first() const { return first_; }
  /// `id` may have been erased since it was reached.
  [[nodiscard]] OpId after(OpId id) const;
  [[nodiscard]] bool precedes(OpId a, OpId b) const { return links_[a].rank < links_[b].rank; }
  [[nodiscard]] std::vector<OpId> ops_in_order() const;

  /// Whether `view` has each element of its value once.
  [[nodiscard]] bool covers(const View& view) const;
  /// The op that makes all of a value from nothing, if there is one and it is pure.
  [[nodiscard]] std::optional<OpId> definition(ValueId id) const;
  /// Whether only its users can tell that a value exists.
  [[nodiscard]] bool is_private(ValueId id) const;
  /// Whether no op up to and with `op` replaces a value by its next version.
  [[nodiscard]] bool lasts_past(ValueId id, OpId op) const;

  ValueId add(Value value);
  /// Puts `op` before another or else last, and makes it the producer of its outputs.
  OpId add(Op op, OpId before = kNone);
  void move(OpId id, OpId before);

  void set_input(OpId id, std::size_t index, const View& view);
  /// The two have their elements in one order.
  void redirect_users(ValueId from, ValueId to);
  /// Puts `op`, which has all the outputs of another that are needed, in the place of that one.
  OpId supersede(OpId old, Op op);
  /// Gives an output that is a first version to a new value, so that another op can make the old.
  void disown(OpId id, ValueId output);
  /// Makes `later`, which has no earlier version, the next version of `earlier`.
  void succeed(ValueId earlier, ValueId later);

  /// Erases a pure op whose outputs nothing needs, and then likewise those that only it needed.
  /// Their names go to `heir`, unless that is none.
  void erase_if_unused(OpId id, OpId heir = kNone);

  /// For lowering, after which the graph has no further use.
  [[nodiscard]] Op release(OpId id) { return std::move(ops_[id]); }

 private:
  struct Link {
    OpId previous = kNone;
    OpId next = kNone;
    std::uint64_t rank = 0;
  };

  [[nodiscard]] bool is_unused(const Op& op) const;
  void link(OpId id, OpId before);
  void unlink(OpId id);
  void forget_user(ValueId id, OpId user);

  std::vector<graph::Buffer> buffers_;
  std::vector<Value> values_;
  std::vector<Op> ops_;
  std::vector<Link> links_;
  OpId first_ = kNone;
  OpId last_ = kNone;
};

}  // namespace reprise::ir
