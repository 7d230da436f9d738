// Ops that write an existing tensor.

#include "ops/base/operands.h"
#include "ops/formula/copy.h"
#include "reprise/ops/views.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/writes.h"

namespace reprise {
namespace ops {
namespace {

void check_destination(const Call& call, const Tensor& to, const Tensor& source) {
  require_broadcasts(call, source.shape(), to.shape());
  require_distinct_elements(call, to);
}

void store(const Call& call, const Tensor& to, const Term& from) {
  Formula formula;
  formula.assign(call, {{to, value_of(call, formula, from, to.dtype())}});
}

// The gradient of a product needs the values that it is about to overwrite.
void update(const Tensor& x, Tensor (*op)(const Term&, const Term&), const Term& y,
            bool needs_operands) {
  const SourceLine where = y.where();
  const Call call("overwrite", {x, y.is_number() ? x : y.tensor()}, where);
  const bool saves = needs_operands && !y.is_number() &&
                     (runtime::any_tracked({&x, 1}) || runtime::any_tracked({&y.tensor(), 1}));
  const auto operand = [&](const Tensor& tensor) {
    const bool is_written =
        runtime::TensorAccess::storage(tensor) == runtime::TensorAccess::storage(x);
    return Term(saves && is_written ? clone(tensor, where) : tensor, where);
  };
  const Term left = operand(x);
  const Tensor result = op(left, y.is_number() ? y : operand(y.tensor()));
  require_broadcasts(call, result.shape(), x.shape());
  overwrite(x, {result, where});
}

}  // namespace
}  // namespace ops

void assign(const Tensor& to, const Term& from) {
  const Tensor& source = from.is_number() ? to : from.tensor();
  const ops::Call call("assign", {to, source}, from.where());
  ops::require_same_dtype(call, to, source);
  ops::check_destination(call, to, source);
  ops::require_no_partial_overlap(call, to, source);
  // A tensor that is put together from tracked parts is a value of the model, and not its state.
  const bool fills_part = !from.is_number() && runtime::any_tracked({&source, 1}) &&
                          to.layout().element_count() * size_bytes(to.dtype()) <
                              runtime::TensorAccess::storage(to)->size_bytes();
  ops::store(call, to, from);
  if (fills_part) runtime::note_write("assign", call.label(), to, true);
}

void overwrite(const Tensor& to, const Term& from) {
  using runtime::TensorAccess;
  const SourceLine where = from.where();
  Tensor source = from.is_number() ? to : from.tensor();
  const ops::Call call("overwrite", {to, source}, where);
  ops::require_holds(call, to.dtype(), source.dtype());
  while (source.shape().rank() > to.shape().rank() && source.shape()[0] == 1) {
    source = squeeze(source, 0, where);
  }
  ops::check_destination(call, to, source);
  if (from.is_number()) {
    runtime::remember_write("overwrite", call.label(), to, {}, [&] { ops::store(call, to, from); });
    return;
  }
  // Python's `x[i] += y` ends by writing the view to itself.
  if (runtime::same_elements(to, source) && TensorAccess::base(to) == TensorAccess::base(source)) {
    return;
  }
  if (runtime::overlap(to, source)) source = clone(source, where);
  const Tensor value =
      source.shape() == to.shape() ? source : broadcast_to(source, to.shape(), where);
  call.guard([&] {
    runtime::remember_write("overwrite", call.label(), to, value,
                            [&] { ops::store(call, to, {source, where}); });
  });
}

void operator+=(const Tensor& x, const Term& y) {
  ops::update(x, operator+, y, false);
}

void operator-=(const Tensor& x, const Term& y) {
  ops::update(x, operator-, y, false);
}

void operator*=(const Tensor& x, const Term& y) {
  ops::update(x, operator*, y, true);
}

void operator/=(const Tensor& x, const Term& y) {
  ops::update(x, operator/, y, true);
}

}  // namespace reprise
