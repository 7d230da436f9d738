#include "ops/elementwise/promotion.h"

#include <cmath>

#include "base/element.h"

namespace reprise::ops {
namespace {

int category_of(DType dtype) {
  if (is_floating(dtype)) return 2;
  return dtype == DType::boolean ? 0 : 1;
}

int standing_of(const Term& term) {
  if (term.is_number()) return 0;
  return term.tensor().shape().rank() == 0 ? 1 : 2;
}

DType dtype_of(const Term& term) {
  if (!term.is_number()) return term.tensor().dtype();
  const double number = term.number();
  return std::isfinite(number) && number == std::trunc(number) ? DType::int64 : DType::float32;
}

}  // namespace

DType promoted(DType a, DType b) {
  if (a == b) return a;
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  if (is_floating(a)) return DType::float32;
  return size_bytes(a) > size_bytes(b) ? a : b;
}

DType promoted(const Term& a, const Term& b) {
  const DType left = dtype_of(a);
  const DType right = dtype_of(b);
  if (standing_of(a) == standing_of(b) || category_of(left) != category_of(right)) {
    return promoted(left, right);
  }
  return standing_of(a) > standing_of(b) ? left : right;
}

DType floating(DType dtype) {
  return is_floating(dtype) ? dtype : DType::float32;
}

}  // namespace reprise::ops
