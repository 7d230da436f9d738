#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>
#include <vector>

#include "reprise/profile.h"

namespace reprise::profile {

/// The weighted mean of the profiles of several plans, with nodes matched by name. Its size depends
/// on the number of names, and not on that of plans.
class Blend {
 public:
  /// `weight` is positive, and `plan` was timed in at least one view.
  void add(Profile plan, double weight);

  [[nodiscard]] bool empty() const { return plan_count_ == 0; }

  /// A node counts as zero in a plan that lacks it, so the nodes still add up to the step. What has
  /// no mean, such as the order of nodes, is that of the plan that took the most time in all.
  /// `mark_cost` is taken off each reading of a node alone.
  [[nodiscard]] Profile mean(Microseconds mark_cost) const;

 private:
  struct TimingSum {
    Timing sum;
    double weight = 0;

    void add(const Timing& timing, double its_weight);
    [[nodiscard]] Timing over(double whole_weight) const;
  };

  struct TimingsSum {
    TimingSum alone;
    TimingSum as_run;

    void add(const Timings& timings, double weight);
  };

  struct NodeSum {
    NodeProfile first_seen;
    TimingsSum time;
    double flops = 0;
    double bytes = 0;
  };

  [[nodiscard]] Timings mean_of(const TimingsSum& timings) const;
  void append_other_nodes(Profile& profile) const;

  std::size_t plan_count_ = 0;
  std::size_t steps_ = 0;
  double weight_ = 0;
  TimingsSum step_;
  TimingSum between_steps_;
  TimingSum input_wait_;
  std::vector<NodeSum> nodes_;
  std::unordered_map<std::string, std::size_t> places_;  // In `nodes_`, by name.
  Profile longest_;
  Microseconds longest_time_{-1};
};

}  // namespace reprise::profile
