#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "record/issue.h"

namespace reprise::ops {

/// An equation with one label for each axis. The axes of an ellipsis have digits, which count them
/// from the last.
struct EinsumEquation {
  std::vector<std::string> operands;
  std::string result;

  /// Rejects, through `call`, a text that is no equation for operands of these ranks.
  [[nodiscard]] static EinsumEquation parse(const runtime::Call& call, std::string_view text,
                                            std::span<const Tensor> operands);
};

}  // namespace reprise::ops
