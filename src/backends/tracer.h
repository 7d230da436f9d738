#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace reprise::backend {

/// One kernel, copy or fill that ran on a GPU.
struct Activity {
  std::uint64_t ticket = 0;  ///< Of the launch that it came from.
  /// Its place in a replay, as `Tracer::capture` gave it. Absent for work that was not captured.
  std::optional<std::uint32_t> graph_node;
  std::shared_ptr<const std::string> name;  ///< One object for each name.
  std::chrono::nanoseconds start{};
  std::chrono::nanoseconds end{};
};

/// Reports what launches put on a GPU. Any thread may call any member.
class Tracer {
 public:
  Tracer() = default;
  virtual ~Tracer() = default;
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  Tracer(Tracer&&) = delete;
  Tracer& operator=(Tracer&&) = delete;

  /// Calls `enqueue`, whose work `stream` is capturing, and returns the graph nodes that it added.
  [[nodiscard]] virtual std::vector<std::uint32_t> capture(
      Stream& stream, const std::function<void()>& enqueue) = 0;

  /// Calls `launch`, and returns the ticket of what it enqueues from this thread.
  [[nodiscard]] virtual std::uint64_t trace(const std::function<void()>& launch) = 0;

  /// What was traced since the last call. Work that has not finished by now is never reported.
  [[nodiscard]] virtual std::vector<Activity> take() = 0;

  /// Empty, or why tracing has stopped. A failure of the tracer never fails the work itself.
  [[nodiscard]] virtual std::string failure() = 0;
};

}  // namespace reprise::backend
