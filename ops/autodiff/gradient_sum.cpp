#include "ops/autodiff/gradient_sum.h"

#include <utility>

#include "ops/formula/formula.h"
#include "ops/reduce/reduce.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/views.h"
#include "tensor/byte_ops.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/view_base.h"

namespace reprise::ops {

using runtime::TensorAccess;

void GradientSum::add(const Tensor& part, SourceLine where) {
  value_ = value_.defined() ? Term(value_, where) + Term(part, where) : part;
  is_own_ = false;
}

void GradientSum::add(GradientSum other, SourceLine where) {
  if (value_.defined()) {
    add(other.value_, where);
  } else {
    *this = std::move(other);
  }
}

void GradientSum::add_at(const Tensor& whole, const Tensor& region, Tensor part, SourceLine where) {
  // A broadcast view has each element many times.
  Layout layout = region.layout();
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (layout.strides[axis] == 0 && layout.shape[axis] > 1) layout.shape[axis] = 1;
  }
  if (layout.shape != region.shape()) {
    part = sum_to(Call("gradient", {part}, where), part, layout.shape);
  }
  const Tensor own = own_region(whole, runtime::region_of(region, layout, 0), where);
  if (runtime::lineage_of(own).origin || runtime::lineage_of(part).origin) {
    own += Term(part, where);
    return;
  }
  // With no history to leave, one kernel does.
  Formula formula;
  const Value before = formula.read(own);
  formula.assign(Call("add", {own}, where), {{own, before + formula.read(part)}});
}

Tensor GradientSum::take(const Tensor& whole, const Tensor& region, bool keeps_rest,
                         SourceLine where) {
  if (!keeps_rest && region.layout() == whole.layout()) return value_;
  Tensor own = own_region(whole, region, where);
  if (!keeps_rest) return own;
  Tensor taken = clone(own, where);
  overwrite(own, {0, where});
  return taken;
}

GradientSum GradientSum::shared() const {
  GradientSum copy;
  copy.value_ = value_;
  return copy;
}

Tensor GradientSum::own_region(const Tensor& whole, const Tensor& region, SourceLine where) {
  if (!is_own_) {
    const Call call("gradient", whole.device(), where);
    Tensor own = call.allocate(whole.layout());
    if (value_.defined()) {
      overwrite(own, {value_, where});
    } else {
      call.apply_in_place(runtime::clear_bytes_op(), {}, {&own, 1});
    }
    value_ = std::move(own);
    is_own_ = true;
  }
  const bool is_empty = region.layout().element_count() == 0;
  return runtime::region_of(
      value_, region.layout(),
      is_empty ? 0 : TensorAccess::offset_bytes(region) - TensorAccess::offset_bytes(whole));
}

}  // namespace reprise::ops
