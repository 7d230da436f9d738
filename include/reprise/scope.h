#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// The line that asked for an op. Every op takes one as its last argument, by default the caller's;
/// errors and reports quote it. A function that wraps ops can pass its own caller's line on.
class SourceLine {
 public:
  /// No line at all.
  constexpr SourceLine() noexcept = default;
  /// A line in another language, for its bindings. The text of `file` is not copied: it must stay
  /// for as long as any tensor or program that was made with it.
  constexpr SourceLine(const char* file, std::uint32_t line) noexcept
      : file_(file == nullptr ? "" : file), line_(line) {}

  /// The line of this call or, as a default argument, of the call that leaves it out.
  [[nodiscard]] static constexpr SourceLine current(
      const char* file = __builtin_FILE(), std::uint32_t line = __builtin_LINE()) noexcept {
    return {file, line};
  }

  [[nodiscard]] constexpr const char* file_name() const noexcept { return file_; }
  [[nodiscard]] constexpr std::uint32_t line() const noexcept { return line_; }

 private:
  const char* file_ = "";
  std::uint32_t line_ = 0;
};

/// The part of a training step that a node belongs to.
enum class Phase : std::uint8_t { forward, backward, update };

/// "forward", "backward" or "update".
[[nodiscard]] std::string_view to_string(Phase phase) noexcept;

/// Names the ops that this thread issues while it lives. Scopes nest: inside "block3" and "up", a
/// matmul is called "block3/up/matmul". A name never affects how anything runs.
class Scope {
 public:
  explicit Scope(std::string_view name);

  /// Also sets the phase, as a framework with its own backward pass or optimizer needs to. An empty
  /// name adds nothing to the path.
  Scope(std::string_view name, Phase phase);

  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  Scope(Scope&&) = delete;
  Scope& operator=(Scope&&) = delete;

 private:
  std::size_t outer_length_;
  Phase outer_phase_;
};

/// A recorded step normally computes a value once, however often the body asks for it. The ops that
/// this thread issues while this lives take no result from earlier ones outside it, as a
/// framework's own activation checkpointing needs.
class Recomputation {
 public:
  Recomputation();
  ~Recomputation();
  Recomputation(const Recomputation&) = delete;
  Recomputation& operator=(const Recomputation&) = delete;
  Recomputation(Recomputation&&) = delete;
  Recomputation& operator=(Recomputation&&) = delete;

 private:
  bool outer_;
};

}  // namespace reprise
