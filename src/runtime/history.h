#pragma once

// What tensors remember for gradients. It is the same for eager and recorded ops.

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/label.h"
#include "runtime/op.h"

namespace reprise::runtime {

/// One application of an op, kept alive by the tensors that came from it.
struct Origin {
  enum class State : std::uint8_t {
    leaf,      ///< From `track_gradient`.
    applied,   ///< An op, with its operands.
    released,  ///< An op whose gradient was taken.
    barrier,   ///< Something that gradients cannot see into, such as a closure.
  };

  /// A tensor without history, and its version when the op ran.
  struct Saved {
    Tensor tensor;
    std::uint64_t version = 0;
  };

  /// `op_kind` is a literal.
  Origin(State initial_state, std::string_view op_kind, Label op_label);
  /// Does not recurse, however long the history.
  ~Origin();
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  Origin(Origin&&) = delete;
  Origin& operator=(Origin&&) = delete;

  /// Drops the operands and all that only they kept alive.
  void release();

  State state;
  std::string_view kind;
  Label label;
  std::uint64_t sequence;  ///< Greater than that of every origin made before.
  /// A view holds no memory of its own, so one made once, such as of a weight, serves every step.
  bool is_view = false;
  /// A leaf or a view of one. Gradients are for its values of the moment, whatever wrote them.
  bool shows_leaf;
  GradientRule rule;
  std::vector<Lineage> sources;  ///< For each input.
  std::vector<Saved> inputs;
  std::vector<Saved> outputs;
  std::shared_ptr<Origin> next_to_destroy;
};

/// What a series of writes to one storage means for gradients. Recording a step only collects this,
/// and each replay applies it.
struct Overwrites {
  std::uint64_t count = 0;
  /// The latest write that gradients cannot pass, unless its value was replaced.
  std::shared_ptr<Origin> barrier;
  /// Whether nothing is left of the value that was there before.
  bool replace_all = false;
};

/// Where gradients go from `tensor`. The origin is null for a constant.
[[nodiscard]] Lineage lineage_of(const Tensor& tensor);

[[nodiscard]] bool any_tracked(std::span<const Tensor> tensors);

/// `tensor` as a constant.
[[nodiscard]] Tensor without_history(const Tensor& tensor);

/// `tensor` as a new starting point for gradients.
[[nodiscard]] Tensor as_leaf(const Tensor& tensor, Label label);

/// Gives the floating `outputs` of an op their history, if one of its `inputs` has any.
void remember(std::string_view kind, const Label& label, std::span<const Tensor> inputs,
              std::span<Tensor> outputs, GradientRule rule);

/// Notes a write in place. Gradients may not pass the value from then on if it had a history, or if
/// the writer `hides_history` of its inputs: they would be wrong in silence.
void note_write(std::string_view kind, const Label& label, const Tensor& written,
                bool hides_history);

/// Notes that a replay writes `storage`.
void note_replay(Storage& storage, const Overwrites& writes);

/// Whether `tensor` is every byte of its storage.
[[nodiscard]] bool fills_storage(const Tensor& tensor);

/// The saved tensor or, if it was overwritten since, one that cannot be used. Many gradient rules
/// need only the shapes of their operands.
[[nodiscard]] Tensor restore(const Origin::Saved& saved);

}  // namespace reprise::runtime
