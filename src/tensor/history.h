#pragma once

// What tensors remember for gradients. It is the same for eager and recorded ops.

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/label.h"
#include "tensor/gradient_note.h"
#include "tensor/op.h"

namespace reprise::runtime {

/// The kind of the origin of a gradient.
inline constexpr std::string_view kGradients = "gradients";

/// An operand as an op saw it. Its tensor has no history, so that history never holds itself.
struct Saved {
  Tensor tensor;
  std::uint64_t version = 0;

  [[nodiscard]] static Saved of(const Tensor& tensor);

  [[nodiscard]] bool is_current() const;
  /// The tensor or, if it was overwritten since, one that cannot be used. Many gradient rules need
  /// only the shapes of their operands.
  [[nodiscard]] Tensor restore() const;
  /// Likewise, with the history that it had.
  [[nodiscard]] Tensor restore(const Lineage& lineage) const;
};

/// One application of an op, kept alive by the tensors that came from it.
struct Origin {
  enum class State : std::uint8_t {
    leaf,      ///< From `track_gradient`.
    applied,   ///< An op, with its operands.
    released,  ///< An op whose gradient was taken.
    barrier,   ///< Something that gradients cannot see into, such as a closure.
    /// A gradient that was taken without its history. It knows only the `leaves` that it depends
    /// on, and so does what is computed from it and from constants.
    first_order,
  };

  enum class Form : std::uint8_t {
    op,
    /// It holds no memory of its own, so one made once, such as of a weight, serves every step.
    view,
    /// A view without a rule, whose place in its input follows from their layouts.
    region,
    /// From a tensor and a value to that tensor with the value in a region, the second output.
    write,
  };

  struct Leaf {
    std::uint64_t sequence = 0;
    std::weak_ptr<const Origin> origin;
  };

  /// `op_kind` is a literal.
  Origin(State initial_state, std::string_view op_kind, Label op_label);
  /// Does not recurse, however long the history.
  ~Origin();
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  Origin(Origin&&) = delete;
  Origin& operator=(Origin&&) = delete;

  [[nodiscard]] bool is_view() const { return form == Form::view || form == Form::region; }

  void add_input(const Tensor& input);
  /// Drops the operands and all that only they kept alive.
  void release();

  State state;
  Form form = Form::op;
  std::string_view kind;
  Label label;
  std::uint64_t sequence;  ///< Greater than that of every origin made before.
  bool recorded;           ///< Whether it was made in the body of a program.
  /// A leaf or a view of one. Gradients are for its values of the moment, whatever wrote them.
  bool shows_leaf;
  /// What it multiplies by, if a loss scale is among its inputs.
  Scaling scaling;
  GradientRule rule;
  std::vector<Lineage> sources;  ///< For each input.
  std::vector<Saved> inputs;
  std::vector<Saved> outputs;
  std::vector<Leaf> leaves;  ///< In the order of their sequence.
  std::shared_ptr<Origin> next_to_destroy;
};

/// Where gradients go from `tensor`. The origin is null for a constant.
[[nodiscard]] Lineage lineage_of(const Tensor& tensor);

/// Makes `lineage` that of this handle, until its memory is next written.
void set_lineage(Tensor& tensor, Lineage lineage);

/// Whether it is neither that of a constant nor of a first-order gradient.
[[nodiscard]] bool has_history(const Lineage& lineage);
[[nodiscard]] bool any_tracked(std::span<const Tensor> tensors);

/// `tensor` as a constant, for reading.
[[nodiscard]] Tensor without_history(const Tensor& tensor);

/// `tensor` as a new starting point for gradients.
[[nodiscard]] Tensor as_leaf(const Tensor& tensor, Label label);

/// Gives the floating `outputs` of an op their history, if one of its `inputs` has any.
void remember(std::string_view kind, const Label& label, std::span<const Tensor> inputs,
              std::span<Tensor> outputs, GradientRule rule);

/// Calls `visit` once with each origin at or behind `roots`. Flat edges are followed only if asked.
void for_each_origin(std::span<const Lineage> roots, bool follow_flat,
                     const std::function<void(const std::shared_ptr<Origin>&)>& visit);

/// The leaves that `roots` depend on, in the order of their sequence.
[[nodiscard]] std::vector<Origin::Leaf> leaves_behind(std::span<const Lineage> roots);

/// The origin of what is computed from two first-order gradients, either of which may be null.
[[nodiscard]] std::shared_ptr<Origin> join_first_order(const std::shared_ptr<Origin>& a,
                                                       const std::shared_ptr<Origin>& b);

}  // namespace reprise::runtime
