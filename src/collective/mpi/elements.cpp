#include "collective/mpi/elements.h"

#include "base/element.h"
#include "collective/combined.h"
#include "collective/mpi/session.h"

namespace reprise::collective::mpi {
namespace {

// The signature is MPI's.
template <class T, Combination How>
void combine(void* from, void* into, int* count, MPI_Datatype* /*type*/) {  // NOLINT(*-non-const-*)
  const auto* const others = static_cast<const T*>(from);
  auto* const own = static_cast<T*>(into);
  for (int i = 0; i < *count; ++i) {
    own[i] = from_float<T>(combined(to_float(others[i]), to_float(own[i]), How));
  }
}

template <class T, Combination How>
MPI_Op own_operation() {
  static const auto operation = [] {
    MPI_Op made = MPI_OP_NULL;
    check(MPI_Op_create(combine<T, How>, 1, &made), "MPI_Op_create");
    return made;
  }();
  return operation;
}

template <class T>
MPI_Op own_operation(Combination how) {
  if (how == Combination::sum) return own_operation<T, Combination::sum>();
  return how == Combination::max ? own_operation<T, Combination::max>()
                                 : own_operation<T, Combination::min>();
}

}  // namespace

MPI_Datatype type_of(DType dtype) {
  if (dtype == DType::float32) return MPI_FLOAT;
  if (dtype == DType::int32) return MPI_INT32_T;
  if (dtype == DType::int64) return MPI_INT64_T;
  return is_floating(dtype) ? MPI_UINT16_T : MPI_UINT8_T;
}

MPI_Op operation_of(const Pattern& pattern) {
  const Combination how = pattern.combination;
  if (!is_floating(pattern.dtype)) {
    if (how == Combination::sum) return MPI_SUM;
    return how == Combination::max ? MPI_MAX : MPI_MIN;
  }
  if (pattern.dtype == DType::bfloat16) return own_operation<BFloat16>(how);
  if (pattern.dtype == DType::float16) return own_operation<Float16>(how);
  return how == Combination::sum ? MPI_SUM : own_operation<float>(how);
}

}  // namespace reprise::collective::mpi
