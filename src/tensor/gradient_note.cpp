#include "tensor/gradient_note.h"

#include <utility>

#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/view_base.h"
#include "tensor/writes.h"

namespace reprise::runtime {
namespace {

using Note = std::shared_ptr<const GradientNote>;

bool same_target(const GradientNote& a, const GradientNote& b) {
  return a.target.lock() == b.target.lock() && a.target_offset_bytes == b.target_offset_bytes;
}

constexpr Scaling kUnknown{.extent = Scaling::Extent::unknown};

GradientNote combine(std::string_view kind, const GradientNote& a, const GradientNote& b) {
  if (a.is_scale && b.is_scale) return a;
  // A factor without a target, such as that of clipping, leaves a gradient its own.
  GradientNote joint = a.is_scale || (a.target.expired() && !b.is_scale) ? b : a;
  if (!a.target.expired() && !b.target.expired() && !same_target(a, b)) joint.target.reset();
  if (!a.is_scale && !b.is_scale) {
    joint.scaling = a.scaling.plus(b.scaling);
  } else if (kind == "multiply") {
    joint.scaling = a.scaling.times(b.scaling);
  } else {
    joint.scaling = kind == "divide" && b.is_scale ? a.scaling.over(b.scaling) : kUnknown;
  }
  return joint;
}

}  // namespace

Scaling Scaling::plus(const Scaling& other) const {
  if (*this == other) return other;
  const bool is_known = extent != Extent::unknown && other.extent != Extent::unknown;
  return {.extent = is_known ? Extent::uneven : Extent::unknown};
}

Scaling Scaling::times(const Scaling& factor) const {
  if (extent == Extent::none) return factor;
  return factor.extent == Extent::none ? *this : plus({.extent = Extent::uneven}).plus(factor);
}

Scaling Scaling::over(const Scaling& factor) const {
  return extent == Extent::all && *this == factor ? Scaling{} : kUnknown;
}

GradientNote GradientNote::for_target(const Tensor& target, const Scaling& scaling) {
  return {.scaling = scaling,
          .target = TensorAccess::storage(target),
          .target_offset_bytes = TensorAccess::offset_bytes(target)};
}

bool GradientNote::is_for(const Tensor& tensor) const {
  return target.lock() == TensorAccess::storage(tensor) &&
         target_offset_bytes == TensorAccess::offset_bytes(tensor);
}

Note note_of(const Tensor& tensor) {
  const std::shared_ptr<ViewBase>& base = TensorAccess::base(tensor);
  return base && base->note && base->note_version == version_of(tensor) ? base->note : nullptr;
}

void set_note(const Tensor& tensor, Note note) {
  const std::shared_ptr<ViewBase>& base = TensorAccess::base(tensor);
  if (!base || (!note && !base->note)) return;
  base->note = std::move(note);
  base->note_version = version_of(tensor);
}

void pass_on_notes(std::string_view kind, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs) {
  Note joint;
  bool keeps_shape = false;
  for (const Tensor& input : inputs) {
    const Note note = note_of(input);
    if (!note) continue;
    joint = !joint || joint == note ? note
                                    : std::make_shared<GradientNote>(combine(kind, *joint, *note));
    keeps_shape = keeps_shape || input.shape() == outputs.front().shape();
  }
  // A scaled loss is no scale: its history says what it was multiplied by.
  if (!joint || (joint->is_scale && any_tracked(inputs))) return;
  if (joint->is_scale && kind != "loss_scale" && kind != "cast") {
    joint = std::make_shared<GradientNote>(GradientNote{.is_scale = true, .scaling = kUnknown});
  }
  if (!keeps_shape && !joint->target.expired()) {
    joint = std::make_shared<GradientNote>(GradientNote{.scaling = joint->scaling});
  }
  for (const Tensor& output : outputs) set_note(output, joint);
}

Tensor as_loss_scale(const Tensor& scale, const void* owner) {
  Tensor noted = as_base(scale);
  set_note(noted,
           std::make_shared<GradientNote>(GradientNote{
               .is_scale = true, .scaling = {.extent = Scaling::Extent::all, .scale = owner}}));
  return noted;
}

}  // namespace reprise::runtime
