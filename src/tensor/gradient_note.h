#pragma once

// A gradient says what it is the gradient of, so that an optimizer can refuse the wrong one. What
// is computed from it says so too, as far as that is plain. No note means that nothing is known.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "reprise/tensor.h"

namespace reprise::runtime {

/// Which loss scale a gradient has been multiplied by.
struct Scaling {
  enum class Extent : std::uint8_t { none, all, uneven, unknown };

  Extent extent = Extent::none;
  const void* scale = nullptr;  ///< Only compared.

  /// That of the sum of two gradients.
  [[nodiscard]] Scaling plus(const Scaling& other) const;
  /// That of a gradient after a product with a `factor`, and after a division by one.
  [[nodiscard]] Scaling times(const Scaling& factor) const;
  [[nodiscard]] Scaling over(const Scaling& factor) const;

  friend bool operator==(const Scaling&, const Scaling&) = default;
};

struct GradientNote {
  /// Whether the tensor is no gradient, but the loss scale of `scaling` itself.
  bool is_scale = false;
  Scaling scaling;
  std::weak_ptr<const Storage> target;  ///< Empty if it comes from those of several targets.
  std::size_t target_offset_bytes = 0;
  /// Of an eager gradient: how many bad indices its device had thrown when it was taken.
  std::optional<std::uint64_t> index_errors;

  [[nodiscard]] static GradientNote for_target(const Tensor& target, const Scaling& scaling);

  [[nodiscard]] bool is_for(const Tensor& tensor) const;
};

[[nodiscard]] std::shared_ptr<const GradientNote> note_of(const Tensor& tensor);

/// It holds for `tensor` and its views until they are next written.
void set_note(const Tensor& tensor, std::shared_ptr<const GradientNote> note);

/// Gives the new `outputs` of an op of `kind` what is still true of the notes of its `inputs`.
void pass_on_notes(std::string_view kind, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs);

/// `scale`, noted as the loss scale of `owner`.
[[nodiscard]] Tensor as_loss_scale(const Tensor& scale, const void* owner);

}  // namespace reprise::runtime
