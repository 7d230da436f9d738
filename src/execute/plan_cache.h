#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "execute/bound_step.h"
#include "record/fingerprint.h"
#include "reprise/program.h"

namespace reprise::runtime {

/// The plans of one body. It records the body for new inputs, and again now and then to see that a
/// plan still does what the body does. One thread at a time may use it.
class PlanCache {
 public:
  enum class Use : std::uint8_t {
    call,
    launch,  ///< For a call that has been checked.
    plan,
  };

  /// The arguments outlive it.
  PlanCache(const Device& device, const Program::Body& body, const ProgramOptions& options,
            const std::shared_ptr<ProgramLink>& link);

  /// The step for such inputs, after any comparison that is due.
  BoundStep& step_for(std::span<const InputSpec> specs, Use use);

  /// Notes that the step which `step_for` gave last has been launched.
  void note_launch();

  [[nodiscard]] std::size_t size() const;

 private:
  /// One thing that the body has been seen to do.
  struct Variant {
    Variant(const Device& device, PreparedStep prepared, Fingerprint print);

    BoundStep step;
    Fingerprint fingerprint;
  };

  /// For one set of input shapes.
  struct Entry {
    std::vector<InputSpec> specs;
    std::list<Variant> variants;      ///< The current one first.
    std::vector<ChangeCount> counts;  ///< Of the latest recording.
    /// Until that has run it serves the next call, since it may hold what the body does only once.
    bool has_run = false;
    std::uint64_t calls = 0;  ///< Since the body was first seen to do what it does.
    std::uint64_t unchecked_calls = 0;
    std::uint64_t churn = 0;  ///< Rises with each new plan, and falls with each call.
  };

  void add_entry(std::span<const InputSpec> specs);
  void record_again(Entry& entry, bool announced);
  void switch_variant(Entry& entry, RecordedStep recorded, Fingerprint print,
                      const Fingerprint::Difference& difference);
  void adopt(Variant& variant, const Fingerprint& later) const;
  void drop_least_recent();
  void drop_unreachable();

  const Device* device_;
  const Program::Body* body_;
  const ProgramOptions* options_;
  const std::shared_ptr<ProgramLink>* link_;
  std::list<Entry> entries_;  // The most recently used first.
  std::size_t capacity_;
  std::deque<std::vector<InputSpec>> dropped_;  // The latest last.
};

}  // namespace reprise::runtime
