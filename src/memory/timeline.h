#pragma once

#include <cstdint>
#include <memory>

namespace reprise::memory {

/// The progress of one stream, which is all that memory policy knows of streams. A null timeline
/// stands for a stream whose work has always run. Any thread may call any member.
///
/// The pointer that comes with a request may also keep the stream alive, which suits a lease. Idle
/// memory holds `shared_from_this` instead, so that a timeline outlives its stream.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  using Point = std::uint64_t;

  Timeline() = default;
  virtual ~Timeline() = default;
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  Timeline(Timeline&&) = delete;
  Timeline& operator=(Timeline&&) = delete;

  /// A point behind all work added so far. Points are passed in the order of their marking.
  [[nodiscard]] virtual Point mark() = 0;
  /// Never blocks.
  [[nodiscard]] virtual bool passed(Point point) = 0;
  /// Whether all work added so far has run. Never blocks.
  [[nodiscard]] virtual bool idle() = 0;
  /// Blocks the host until `point` is passed.
  virtual void wait(Point point) = 0;
  /// Makes later work wait for all that `other`, of the same backend, holds now. Never blocks.
  virtual void follow(Timeline& other) = 0;
};

}  // namespace reprise::memory
