#pragma once

// Reprise's dtypes and combinations in MPI's terms.

#include <mpi.h>

#include "collective/pattern.h"

namespace reprise::collective::mpi {

[[nodiscard]] MPI_Datatype type_of(DType dtype);

/// It lasts as long as MPI.
[[nodiscard]] MPI_Op operation_of(const Pattern& pattern);

}  // namespace reprise::collective::mpi
