#pragma once

#include <cstdint>
#include <string_view>

#include "ops/base/op_of.h"

namespace reprise::ops {

/// Makes the channels of each pixel of its output from a patch of an image: row by row, pixel by
/// pixel, and then zeros. Zeros also surround the image. Only a pass makes one, for a GPU.
///
/// The image has any strides, and is float32 or of the output's 16-bit dtype. The output has fewer
/// than 2^31 elements, and its channels last and in whole aligned packs.
struct Patches {
  static constexpr std::string_view kKind = "patches";

  /// The patch of the output's pixel `i` has `length` of the image's from `start + i * step` on.
  struct Axis {
    int start = 0;
    int step = 1;
    int length = 1;

    bool operator==(const Axis&) const = default;
  };

  Axis vertical;
  Axis horizontal;

  [[nodiscard]] static double flops(const Signature& /*signature*/) { return 0; }
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const Patches&) const = default;
};

}  // namespace reprise::ops
