#include "ops/base/precision.h"

#include "base/element.h"
#include "device/device_state.h"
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

std::string_view matmul_arithmetic(const Device& device, const runtime::Signature& signature) {
  if (device.id().kind == DeviceKind::cpu) return "float32";
  const DType dtype = signature.inputs.front().dtype;
  return dtype == DType::float32 && device.impl().tf32() ? "tf32" : to_string(dtype);
}

}  // namespace reprise::ops
