#pragma once

#include <exception>
#include <string_view>

#include "base/log.h"

namespace reprise::memory {

/// Runs a step of a destructor, which has nobody to throw to. A broken stream reports itself at its
/// next use, and at the end of the process every stream is broken, so this only logs.
template <class Step>
void without_throwing(std::string_view what, const Step& step) noexcept {
  try {
    step();
  } catch (const std::exception& error) {
    VLOG(kLogAllocations) << what << " failed: " << error.what();
  }
}

}  // namespace reprise::memory
