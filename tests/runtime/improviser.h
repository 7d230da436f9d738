#pragma once

#include <cstdint>
#include <vector>

#include "reprise/tensor.h"

namespace reprise::test {

/// Issues the random work of `seed` on `blocks`, which are at least two dense float32 squares of
/// one even size, and returns matrices of their width. It is from 10 to 200 nodes of ops and
/// closures that read views and write in place, into `blocks` too. No node is dead, and no number
/// overflows.
[[nodiscard]] std::vector<Tensor> improvise(std::uint32_t seed, const std::vector<Tensor>& blocks);

}  // namespace reprise::test
