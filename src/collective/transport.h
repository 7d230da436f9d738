#pragma once

// MPI, as far as Reprise needs it, or what a host lends in its place. MPI libraries differ in their
// binary interface and are slow to load, so that implementation is a library of its own, which only
// a process of a job loads.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string_view>

#include "collective/pattern.h"

namespace reprise::collective {

/// Messages on one channel never match those on another, so a rank that has left a step half done
/// cannot have its next rendezvous taken for a tensor.
enum class Channel : std::uint8_t { meetings, tensors };

/// The processes of a job, exchanging host memory. One thread at a time may use it.
class Transport {
 public:
  /// MPI counts with `int`.
  static constexpr std::size_t kMostElements = std::numeric_limits<int>::max();

  Transport() = default;
  virtual ~Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  Transport(Transport&&) = delete;
  Transport& operator=(Transport&&) = delete;

  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// The memory of the next exchange. It is the transport's own, because MPI cannot cancel a
  /// collective and may still write there after it was given up.
  [[nodiscard]] virtual std::span<std::byte> buffer(std::size_t bytes) = 0;

  /// Works in place. An all-gather takes this rank's `count` elements from their place among all,
  /// and a reduce-scatter leaves them at the start. After a `CommunicationError`, every later call
  /// of either member throws it too.
  virtual void exchange(Channel channel, const Pattern& pattern, std::size_t count) = 0;
};

/// Whether a launcher such as `mpirun` started this process.
[[nodiscard]] bool was_launched();

/// Loads MPI, starts it unless the host has, and joins. Throws `CommunicationError`.
[[nodiscard]] std::unique_ptr<Transport> open_transport(const CommunicatorOptions& options);

/// Over `options.lent_transport`.
[[nodiscard]] std::unique_ptr<Transport> borrow_transport(const CommunicatorOptions& options);

}  // namespace reprise::collective

/// The one export of the library. The caller owns the result.
extern "C" [[gnu::visibility("default")]] reprise::collective::Transport* reprise_open_mpi(
    const reprise::CommunicatorOptions& options);
