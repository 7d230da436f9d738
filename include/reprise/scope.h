#pragma once

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string_view>

namespace reprise {

/// The line that asked for an op. Every op takes one as its last argument, by default the caller's;
/// errors and reports quote it. A function that wraps ops can pass its own caller's line on.
using SourceLine = std::source_location;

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

}  // namespace reprise
