#pragma once

#include <string_view>

#include "ops/base/op_of.h"
#include "ops/index_check/index_guard.h"

namespace reprise::ops {

/// Reads a floating scalar, such as the sum of all ranks' fault flags. Unless that is zero, it
/// reports a fault on its own device too, which sets its output: that device's flag.
struct FaultRelay {
  static constexpr std::string_view kKind = "relay_bad_index";

  IndexSite site{};

  [[nodiscard]] static double flops(const Signature& /*signature*/) { return 0; }
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const FaultRelay& /*other*/) const { return true; }
};

template <class T>
REPRISE_HOST_DEVICE void relay_fault(const IndexGuard& guard, const void* sum) {
  if (to_float(*static_cast<const T*>(sum)) != 0) guard.report(0, IndexFault::kNoLimit);
}

}  // namespace reprise::ops
