#pragma once

// All that the framework needs to run on Reprise's device layer.

#include <cstdint>
#include <memory>
#include <string_view>

#include "platform.h"
#include "reprise/device.h"

namespace framework {

class Bridge {
 public:
  /// Opens a device that works on the stream of `platform`, with memory from its allocator.
  explicit Bridge(std::shared_ptr<Platform> platform);

  [[nodiscard]] const reprise::Device& device() const { return device_; }

  /// A tensor over the memory of `array`, which it keeps alive.
  [[nodiscard]] reprise::Tensor lend(const Array& array) const;

  /// Runs the kernel now or, inside a program's body, records it.
  void blend(std::string_view name, const reprise::Tensor& out, const reprise::Tensor& a,
             const reprise::Tensor& b, std::int64_t shift,
             reprise::SourceLine where = reprise::SourceLine::current()) const;

 private:
  std::shared_ptr<Platform> platform_;
  reprise::Device device_;
};

}  // namespace framework
