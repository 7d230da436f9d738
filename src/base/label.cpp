#include "base/label.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <new>
#include <utility>
#include <vector>

#include "base/slow_path.h"
#include "base/text.h"
#include "reprise/error.h"

namespace reprise {
namespace {

struct OpenScopes {
  std::string path;
  Phase phase = Phase::forward;
  bool recomputes = false;
  std::uint64_t forward = 0;
  std::uint64_t last_serial = 0;
  std::vector<std::string> slow_paths;  ///< The innermost is last.
};

// Never destroyed, since the host's static destructors run after a thread's own and may issue ops.
// Nothing leaks, as its members give their memory back when the last scope ends.
OpenScopes& open_scopes() {
  alignas(OpenScopes) thread_local std::array<std::byte, sizeof(OpenScopes)> room;
  // NOLINTNEXTLINE(*-avoid-non-const-global-variables)
  thread_local OpenScopes& scopes = *new (room.data()) OpenScopes;
  return scopes;
}

void append(std::string& path, std::string_view name) {
  if (!path.empty() && !name.empty()) path += '/';
  path += name;
}

void end_slow_path() {
  std::vector<std::string>& reasons = open_scopes().slow_paths;
  if (!reasons.empty()) reasons.pop_back();
  if (reasons.empty()) std::vector<std::string>().swap(reasons);
}

}  // namespace

std::string_view to_string(Phase phase) noexcept {
  switch (phase) {
    case Phase::forward:
      return "forward";
    case Phase::backward:
      return "backward";
    case Phase::update:
      return "update";
  }
  return "an unknown phase";
}

Scope::Scope(std::string_view name) : Scope(name, open_scopes().phase) {}

Scope::Scope(std::string_view name, Phase phase)
    : outer_length_(open_scopes().path.size()), outer_phase_(open_scopes().phase) {
  append(open_scopes().path, name);
  open_scopes().phase = phase;
}

Scope::~Scope() {
  // The path is shorter already if an outer scope ended first.
  std::string& path = open_scopes().path;
  path.resize(std::min(path.size(), outer_length_));
  if (path.empty()) std::string().swap(path);
  open_scopes().phase = outer_phase_;
}

SlowPath::SlowPath(std::string reason) {
  open_scopes().slow_paths.push_back(std::move(reason));
}

SlowPath::~SlowPath() {
  end_slow_path();
}

BackwardScope::BackwardScope(const Label& forward)
    : outer_path_(std::exchange(open_scopes().path, forward.name)),
      outer_phase_(std::exchange(open_scopes().phase, Phase::backward)),
      outer_forward_(std::exchange(open_scopes().forward, forward.serial)) {
  // With no reason to give and none to hide, the list stays empty and there is nothing to end.
  std::vector<std::string>& reasons = open_scopes().slow_paths;
  if (!reasons.empty() || !forward.slow_path.empty()) reasons.push_back(forward.slow_path);
}

BackwardScope::~BackwardScope() {
  end_slow_path();
  open_scopes().path.swap(outer_path_);
  open_scopes().forward = outer_forward_;
  open_scopes().phase = outer_phase_;
}

Recomputation::Recomputation() : outer_(std::exchange(open_scopes().recomputes, true)) {}

Recomputation::~Recomputation() {
  open_scopes().recomputes = outer_;
}

ScopeOf::ScopeOf(const Label& label)
    : phase_(label.phase), recomputes_(label.recomputes), forward_(label.forward) {
  if (const std::size_t end = label.name.rfind('/'); end != std::string::npos) {
    path_ = label.name.substr(0, end);
  }
  if (!label.slow_path.empty()) slow_paths_.push_back(label.slow_path);
  exchange_with_open_scopes();
}

ScopeOf::~ScopeOf() {
  exchange_with_open_scopes();
}

void ScopeOf::exchange_with_open_scopes() noexcept {
  OpenScopes& scopes = open_scopes();
  path_.swap(scopes.path);
  std::swap(phase_, scopes.phase);
  std::swap(recomputes_, scopes.recomputes);
  std::swap(forward_, scopes.forward);
  slow_paths_.swap(scopes.slow_paths);
}

Label scoped_label(std::string_view name, SourceLine where) {
  OpenScopes& scopes = open_scopes();
  Label label{.name = scopes.path,
              .phase = scopes.phase,
              .recomputes = scopes.recomputes,
              .where = where,
              .serial = ++scopes.last_serial,
              .forward = scopes.forward};
  append(label.name, name);
  if (!scopes.slow_paths.empty()) label.slow_path = scopes.slow_paths.back();
  return label;
}

std::string to_string(SourceLine where) {
  const std::string_view path = where.file_name();
  if (path.empty() && where.line() == 0) return "";
  return fmt::format("{}:{}", path.substr(path.rfind('/') + 1), where.line());
}

std::string describe(std::string_view kind, const Label& label) {
  std::string text(kind);
  if (!label.name.empty() && label.name != kind) text += ' ' + quote(label.name);
  if (label.where.line() != 0) text += fmt::format(" ({})", to_string(label.where));
  return text;
}

void rethrow_within(std::string_view context) {
  try {
    throw;
  } catch (Error& error) {
    if (context.empty()) throw;
    // Assigning to the base changes the message of the exception in flight and keeps its type.
    static_cast<std::runtime_error&>(error) =
        std::runtime_error(fmt::format("{}: {}", context, error.what()));
    throw;
  }
}

}  // namespace reprise
