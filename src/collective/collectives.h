#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "reprise/communicator.h"

namespace reprise::collective {

/// `all_reduce` of `tensors`, which travel in `order`: each of their indices once.
[[nodiscard]] std::vector<Tensor> all_reduce_in_order(const Communicator& ranks,
                                                      std::span<const Tensor> tensors,
                                                      std::span<const std::size_t> order,
                                                      const AllReduceOptions& options,
                                                      SourceLine where);

}  // namespace reprise::collective
