#pragma once

// What the backends measure their ceilings with.

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "memory/heap.h"
#include "reprise/profile.h"

namespace reprise {

/// Memory for one measurement.
class Loan {
 public:
  /// Throws `OutOfMemory` sooner than take more than half of what is free.
  Loan(const memory::Source& source, std::size_t bytes);
  ~Loan();
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  Loan(Loan&&) = delete;
  Loan& operator=(Loan&&) = delete;

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  Allocator* allocator_;
  std::span<std::byte> bytes_;
};

/// The least time that `work` takes on `stream` in a few tries.
[[nodiscard]] Microseconds best_time(backend::Stream& stream, const std::function<void()>& work);

/// Normal draws. Arithmetic on zeros draws less power, and so runs at a higher clock.
[[nodiscard]] std::vector<float> random_operands(std::size_t count);

[[nodiscard]] inline double per_second(double amount, Microseconds time) {
  return 1e6 * amount / time.count();
}

}  // namespace reprise
