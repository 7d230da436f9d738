#pragma once

// From floats to the keys of "collective/ordered_key.h" and back, on a GPU. `pattern` gives their
// dtype and combination, and `count` is not zero.

#include <cstddef>
#include <cstdint>

#include "backends/backend.h"
#include "collective/pattern.h"

namespace reprise::collective {

void write_keys(backend::Stream& stream, const Pattern& pattern, const void* values,
                std::int32_t* keys, std::size_t count);

void read_keys(backend::Stream& stream, const Pattern& pattern, const std::int32_t* keys,
               void* values, std::size_t count);

}  // namespace reprise::collective
