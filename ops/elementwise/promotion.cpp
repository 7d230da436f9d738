#include "ops/elementwise/promotion.h"

#include <algorithm>
#include <utility>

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

}  // namespace

DType promoted(DType a, DType b) {
  if (a == b) return a;
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  if (is_floating(a)) return DType::float32;
  return size_bytes(a) > size_bytes(b) ? a : b;
}

DType promoted(std::initializer_list<const Term*> terms) {
  const auto rank_of = [](const Term* term) {
    return std::pair(category_of(term->dtype()), standing_of(*term));
  };
  const Term* const leader = std::ranges::max(terms, {}, rank_of);
  DType dtype = leader->dtype();
  for (const Term* term : terms) {
    if (rank_of(term) == rank_of(leader)) dtype = promoted(dtype, term->dtype());
  }
  return dtype;
}

DType promoted(const Term& a, const Term& b) {
  return promoted({&a, &b});
}

DType floating(DType dtype) {
  return is_floating(dtype) ? dtype : DType::float32;
}

}  // namespace reprise::ops
