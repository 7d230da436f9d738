#pragma once

// Makes the Nth of some kind of operation fail, in any thread. Reprise has no hook for this: the
// test program replaces `operator new`, and the linker wraps the calls of libraries.

#include <cstddef>
#include <cstdint>
#include <optional>

namespace reprise::test {

enum class Operation : std::uint8_t {
  host_allocation,
  device_allocation,
  library_call,
  compiler_call,
  file_call
};

enum class Effect : std::uint8_t {
  fail_once,
  keep_failing,  ///< That one and all after it, until `disarm`.
  kill,          ///< The process ends by SIGKILL.
};

struct Fault {
  Operation operation{};
  Effect effect{};
};

/// Counts from zero, and strikes at `number`. An allocation within oneDNN or a CUDA library never
/// fails, since they promise nothing then, and the next one of Reprise's does instead.
void arm(Fault fault, std::size_t number);
void disarm();

/// Since `arm`, the number at which the fault first struck.
[[nodiscard]] std::optional<std::size_t> struck_at();
/// How many operations have been counted since `arm`.
[[nodiscard]] std::size_t operation_count();

/// Counts an operation that is about to happen, and says whether it must fail.
[[nodiscard]] bool must_fail(Operation operation);

/// Notes handles of a library that were made or, if negative, destroyed.
void count_handles(int change);

/// What a leak adds to.
struct Holdings {
  std::ptrdiff_t host_blocks = 0;
  std::ptrdiff_t handles = 0;
  std::ptrdiff_t open_files = 0;

  [[nodiscard]] static Holdings now();
};

}  // namespace reprise::test
