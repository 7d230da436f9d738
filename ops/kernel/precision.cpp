#include "ops/kernel/precision.h"

#include "base/element.h"
#include "reprise/autocast.h"
#include "reprise/ops/elementwise.h"

namespace reprise::ops {

Tensor narrowed(const Tensor& x, SourceLine where) {
  const DType dtype = Autocast::current().value_or(x.dtype());
  return x.defined() && is_floating(x.dtype()) && x.dtype() != dtype ? cast(x, dtype, where) : x;
}

DType widened(DType dtype) {
  return Autocast::current() && is_floating(dtype) ? DType::float32 : dtype;
}

}  // namespace reprise::ops
