#pragma once

#include <cstddef>
#include <span>

namespace reprise::memory {

/// Memory in use, which goes back where it came from when this is destroyed.
class Lease {
 public:
  virtual ~Lease() = default;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  Lease(Lease&&) = delete;
  Lease& operator=(Lease&&) = delete;

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

 protected:
  Lease() = default;
  void set_bytes(std::span<std::byte> bytes) noexcept { bytes_ = bytes; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace reprise::memory
