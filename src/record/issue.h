#pragma once

// How ops are issued: each runs at once or, while this thread records, joins the step.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/label.h"
#include "tensor/op.h"

namespace reprise::runtime {

/// One call of a public op, from the checks of its operands to its node.
class Call {
 public:
  /// `name`, a literal such as "matmul", ends the node's name and starts the call's errors. Checks
  /// that `operands`, at least one, are defined and on one device.
  Call(std::string_view name, std::span<const Tensor> operands, SourceLine where);
  Call(std::string_view name, std::initializer_list<Tensor> operands, SourceLine where);
  /// For an op without operands.
  Call(std::string_view name, Device device, SourceLine where);
  /// For a node that the user named. `kind` is a literal.
  Call(std::string_view kind, Device device, Label label);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] const Label& label() const { return label_; }

  /// Throws `InvalidArgument`, as `matmul "up/matmul" (train.cpp:41): <problem>`.
  [[noreturn]] void reject(std::string_view problem) const;

  /// Returns `function()`, and puts this call's name and line in front of an `Error` from it.
  template <class Function>
  [[nodiscard]] decltype(auto) guard(const Function& function) const {
    try {
      return function();
    } catch (...) {
      rethrow_within(describe(name_, label_));
    }
  }

  /// Issues `op` into new tensors. Without a `gradient`, asking for one through it is an error.
  [[nodiscard]] std::vector<Tensor> apply(std::shared_ptr<const Op> op,
                                          std::span<const Tensor> inputs,
                                          std::span<const Layout> outputs,
                                          GradientRule gradient = {}) const;

  /// `apply` for one output.
  [[nodiscard]] Tensor apply(std::shared_ptr<const Op> op, std::span<const Tensor> inputs,
                             const Layout& output, GradientRule gradient = {}) const;

  /// Issues `op` into existing tensors, which it may also read. It leaves no history. `stream` is
  /// for eager work only.
  void apply_in_place(std::shared_ptr<const Op> op, std::span<const Tensor> inputs,
                      std::span<const Tensor> outputs, const Stream* stream = nullptr) const;

  /// A view of the memory of `input`, from `offset_bytes` past its first element. It makes no node.
  [[nodiscard]] Tensor view(const Tensor& input, const Layout& layout, std::size_t offset_bytes,
                            GradientRule gradient) const;

  /// A tensor of unspecified values under this call's name: planned while recording, else from the
  /// pool.
  [[nodiscard]] Tensor allocate(const Layout& layout,
                                std::string_view tag = tags::kActivations) const;

 private:
  void issue(std::shared_ptr<const Op> op, std::span<const Tensor> inputs,
             std::span<const Tensor> outputs, const Stream* stream) const;
  void check_operands(std::span<const Tensor> operands) const;

  std::string_view name_;
  Label label_;
  Device device_;
};

/// Whether two tensors share any byte between their first and last elements.
[[nodiscard]] bool overlap(const Tensor& a, const Tensor& b);

/// Whether two tensors are the same elements in the same order.
[[nodiscard]] bool same_elements(const Tensor& a, const Tensor& b);

/// How many bytes into `whole` the tensor `part` starts, if it lies within it.
[[nodiscard]] std::optional<std::size_t> offset_within(const Tensor& whole, const Tensor& part);

/// What the memory of `tensor` is called in plans and errors: the name that it was given, or else
/// that of the op which made it.
[[nodiscard]] std::string name_of(const Tensor& tensor);
void set_name(const Tensor& tensor, std::string name);

/// Whether the ops that this thread issues join a step, and so may be composites.
[[nodiscard]] bool is_recording();

/// Throws `InvalidState` while this thread records. `action` is like "making an optimizer".
void refuse_while_recording(std::string_view action, SourceLine where);

}  // namespace reprise::runtime
