#pragma once

// What a write in place means for gradients.

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "base/label.h"
#include "reprise/tensor.h"

namespace reprise::runtime {

/// A series of writes to one storage. Recording a step only collects this, and each replay applies
/// it.
struct Overwrites {
  std::uint64_t count = 0;
  /// The latest write that gradients cannot pass, unless its value was replaced.
  std::shared_ptr<Origin> barrier;
  /// Whether nothing is left of the value that was there before.
  bool replace_all = false;
};

// The step that this thread records sees its own writes in these two, although none has happened.

/// Counts the writes to the storage of `tensor`.
[[nodiscard]] std::uint64_t version_of(const Tensor& tensor);
/// The write that made its value in a way that gradients cannot follow, or null.
[[nodiscard]] std::shared_ptr<Origin> barrier_of(const Tensor& tensor);

/// Notes a write that leaves no history. Gradients may not pass the value from then on if it had a
/// history, or if the writer `hides_history` of its inputs: they would be wrong in silence.
void note_write(std::string_view kind, const Label& label, const Tensor& written,
                bool hides_history);

/// Calls `issue`, which overwrites `to` with `value`, and lets gradients pass that. `value` has the
/// shape of `to`, or is undefined for a number. A leaf stays one, and throws `InvalidArgument` for
/// a value that would lose the gradients of another.
void remember_write(std::string_view kind, const Label& label, const Tensor& to,
                    const Tensor& value, const std::function<void()>& issue);

/// Notes that a replay writes `storage`.
void note_replay(Storage& storage, const Overwrites& writes);

/// Whether `tensor` is every byte of its storage.
[[nodiscard]] bool fills_storage(const Tensor& tensor);

}  // namespace reprise::runtime
