#pragma once

#include <cstddef>

#include "backends/backend.h"
#include "backends/tracer.h"
#include "reprise/device.h"

namespace reprise::runtime {

/// Times a serial run of work on a GPU's compute stream, with a tiny kernel at each mark. Events
/// beside the work cost less, but fall behind it after short kernels and around fills, and so give
/// one node's time to another. These marks are in line and cannot.
class Stopwatch {
 public:
  Stopwatch(const Device& device, std::size_t marks);

  /// Enqueues mark `index`. It can be captured.
  void mark(backend::Stream& stream, std::size_t index) const;
  /// Enqueues the copy of all marks to the host.
  void fetch(backend::Stream& stream) const;
  /// From mark 0, once that copy has finished.
  [[nodiscard]] Microseconds time(std::size_t index) const;

 private:
  Reservation marks_;
  Reservation fetched_;
};

/// What lies between two marks of a stopwatch, beside a kernel's own time.
struct Overheads {
  Microseconds mark{};    ///< The time between them with no kernel.
  Microseconds launch{};  ///< What a kernel adds to that, beyond its length.
};

/// Measures them on kernels of known length. A `tracer` changes both, and then gives the lengths
/// too. The caller holds the compute stream's launch mutex, and has emptied the tracer.
[[nodiscard]] Overheads measure_overheads(const Device& device, backend::Tracer* tracer);

}  // namespace reprise::runtime
