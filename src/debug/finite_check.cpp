#include "debug/finite_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>

#include "base/element.h"
#include "base/strides.h"
#include "device/device_state.h"
#include "reprise/error.h"

namespace reprise::runtime {
namespace {

struct LossScalingMark {
  std::atomic<bool> is_set = false;
};

Finiteness finiteness_of(float value) {
  if (std::isfinite(value)) return Finiteness::finite;
  if (std::isnan(value)) return Finiteness::nan;
  return value < 0 ? Finiteness::negative_infinity : Finiteness::infinity;
}

template <class T>
void classify(const Layout& layout, int axis, const T* elements, std::vector<Finiteness>& found) {
  if (axis == layout.shape.rank()) {
    found.push_back(finiteness_of(to_float(*elements)));
    return;
  }
  const std::int64_t stride = layout.strides[axis];
  for (std::int64_t index = 0; index < (stride == 0 ? 1 : layout.shape[axis]); ++index) {
    classify(layout, axis + 1, elements + index * stride, found);
  }
}

// Of the elements alone: the gaps between them may hold anything.
std::vector<Finiteness> scan(backend::Stream& stream, const void* address, const Layout& layout) {
  std::vector<Finiteness> found;
  if (!is_floating(layout.dtype) || layout.element_count() == 0) return found;
  const Layout order = fills_extent(layout) ? Layout::dense({layout.element_count()}) : layout;
  with_floating_type(layout.dtype, [&]<class T>(T /*element*/) {
    classify(order, 0, fetch<T>(stream, address, layout.extent_bytes() / sizeof(T)).data(), found);
  });
  return found;
}

Finiteness worst_of(const std::vector<Finiteness>& elements) {
  return elements.empty() ? Finiteness::finite : std::ranges::max(elements);
}

bool is_forward(const Subject& subject) {
  return subject.label.phase == Phase::forward &&
         std::ranges::all_of(subject.absorbed, [](const graph::Absorbed& absorbed) {
           return absorbed.label.phase == Phase::forward;
         });
}

}  // namespace

void expect_loss_scaling(const Device& device) {
  device.impl().attachments().get<LossScalingMark>().is_set = true;
}

FiniteCheck::FiniteCheck(DeviceState& device, const Subject& subject, const Launch& launch)
    : subject_(&subject), launch_(&launch) {
  const bool scales_loss = device.attachments().get<LossScalingMark>().is_set;
  // A collective's values come from other ranks, each of which checks its own.
  is_exempt_ = subject.op.communicates() || (scales_loss && !is_forward(subject));
  if (is_exempt_) return;
  for (const float constant : subject.op.constants()) {
    worst_given_ = std::max(worst_given_, finiteness_of(constant));
  }
  for (std::size_t input = 0; input < launch.inputs.size(); ++input) {
    if (is_overwritten(input)) worst_given_ = std::max(worst_given_, worst_of_input(input));
  }
  if (!subject.op.opaque()) return;
  for (std::size_t output = 0; output < launch.outputs.size(); ++output) {
    earlier_outputs_.push_back(
        scan(launch.stream, launch.outputs[output], subject.signature.outputs[output]));
  }
}

void FiniteCheck::conclude() const {
  if (is_exempt_) return;
  Finiteness made = Finiteness::finite;
  std::size_t place = 0;
  for (std::size_t output = 0; output < launch_->outputs.size(); ++output) {
    if (const Finiteness own = worst_made_in(output); own > made) {
      made = own;
      place = output;
    }
  }
  if (made == Finiteness::finite) return;

  Finiteness given = worst_given_;
  for (std::size_t input = 0; input < launch_->inputs.size(); ++input) {
    if (!is_overwritten(input)) given = std::max(given, worst_of_input(input));
  }
  // Either infinity accounts for the other, as a negation shows.
  if (given == Finiteness::nan || (given != Finiteness::finite && made != Finiteness::nan)) return;
  throw CheckFailed(fmt::format(
      "it made {} in its output {}, {}, from {}{}", made == Finiteness::nan ? "NaN" : "an infinity",
      place, to_string(subject_->signature.outputs[place]),
      given == Finiteness::finite ? "finite inputs" : "an infinity", fused_ops()));
}

bool FiniteCheck::is_overwritten(std::size_t input) const {
  const auto begin = std::bit_cast<std::uintptr_t>(launch_->inputs[input]);
  const std::uintptr_t end = begin + subject_->signature.inputs[input].extent_bytes();
  for (std::size_t output = 0; output < launch_->outputs.size(); ++output) {
    const auto first = std::bit_cast<std::uintptr_t>(launch_->outputs[output]);
    const std::uintptr_t last = first + subject_->signature.outputs[output].extent_bytes();
    if (first < end && begin < last) return true;
  }
  return false;
}

Finiteness FiniteCheck::worst_of_input(std::size_t input) const {
  return worst_of(scan(launch_->stream, launch_->inputs[input], subject_->signature.inputs[input]));
}

Finiteness FiniteCheck::worst_made_in(std::size_t output) const {
  std::vector<Finiteness> elements =
      scan(launch_->stream, launch_->outputs[output], subject_->signature.outputs[output]);
  if (subject_->op.opaque()) {
    // The constants of a closure cannot be seen, so its -inf is taken for a mask.
    const auto if_made = [](Finiteness now, Finiteness earlier) {
      return now == earlier || now == Finiteness::negative_infinity ? Finiteness::finite : now;
    };
    std::ranges::transform(elements, earlier_outputs_[output], elements.begin(), if_made);
  }
  return worst_of(elements);
}

std::string FiniteCheck::fused_ops() const {
  if (subject_->absorbed.empty()) return "";
  std::vector<std::string> names;
  for (const auto& [kind, label] : subject_->absorbed) names.push_back(describe(kind, label));
  return fmt::format(". The node also holds {}: switch off the program's passes to tell them apart",
                     fmt::join(names, ", "));
}

}  // namespace reprise::runtime
