#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/scope.h"

namespace reprise {

/// What people know a node by. It stays with the node through every pass.
struct Label {
  std::string name;  ///< With its scopes, as "block2/up/linear". Users' text: any bytes at all.
  Phase phase = Phase::forward;
  bool recomputes = false;  ///< See `Recomputation`.
  SourceLine where;
  std::uint64_t serial = 0;   ///< Tells apart the ops of one thread, whatever their names.
  std::uint64_t forward = 0;  ///< For an op of a gradient rule, the serial of the rule's own op.
  /// Why the node is known to run far from the hardware's speed. Usually it is empty.
  std::string slow_path;
};

/// The label of an op called `name` under this thread's open scopes.
[[nodiscard]] Label scoped_label(std::string_view name, SourceLine where);

/// As "train.cpp:41".
[[nodiscard]] std::string to_string(SourceLine where);

/// As `matmul "block2/up/matmul" (train.cpp:41)`, the way errors name a node of this kind.
[[nodiscard]] std::string describe(std::string_view kind, const Label& label);

/// Inside a handler: throws the current exception on, with `context` in front of its message. An
/// `Error` keeps its type; any other exception passes unchanged.
[[noreturn]] void rethrow_within(std::string_view context);

/// Replaces this thread's open scopes, so that ops are named as the backward ops of `forward`.
class BackwardScope {
 public:
  explicit BackwardScope(const Label& forward);
  ~BackwardScope();
  BackwardScope(const BackwardScope&) = delete;
  BackwardScope& operator=(const BackwardScope&) = delete;
  BackwardScope(BackwardScope&&) = delete;
  BackwardScope& operator=(BackwardScope&&) = delete;

 private:
  std::string outer_path_;
  Phase outer_phase_;
  std::uint64_t outer_forward_;
};

/// Replaces this thread's open scopes by those in which the op of `label` was issued.
class ScopeOf {
 public:
  explicit ScopeOf(const Label& label);
  ~ScopeOf();
  ScopeOf(const ScopeOf&) = delete;
  ScopeOf& operator=(const ScopeOf&) = delete;
  ScopeOf(ScopeOf&&) = delete;
  ScopeOf& operator=(ScopeOf&&) = delete;

 private:
  void exchange_with_open_scopes() noexcept;

  std::string path_;
  Phase phase_;
  bool recomputes_;
  std::uint64_t forward_;
  std::vector<std::string> slow_paths_;
};

}  // namespace reprise
