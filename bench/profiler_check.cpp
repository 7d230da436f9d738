// Measures the profiler itself on a GPU, and prints one line of JSON.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "models/workloads.h"
#include "task.h"

namespace bench {
namespace {

using reprise::Device;
using reprise::Microseconds;
using reprise::Profile;
using reprise::View;

constexpr std::string_view kUsage = R"(Usage:
  profiler-check accuracy WORKLOAD    how many nodes' times agree with CUPTI's
  profiler-check cost WORKLOAD        how much longer a step takes when every node is timed
  profiler-check usual WORKLOAD FILE  saves a profile of the step with one more node, "planted/assign"
  profiler-check slowed WORKLOAD FILE likewise, but that node has a tenth more work
)";

constexpr Seconds kProfileTime{0.8};

Task ready_task(const std::string& workload, const Device& device,
                const TaskOptions& options = {}) {
  Task task = make_task(workload, device, options);
  mean_step_time(task, 5);
  return task;
}

Seconds median(std::vector<Seconds> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// The share of nodes whose reading alone, less `gap`, is within 1 us or 5% of CUPTI's time.
double share_close(const Profile& timed, Microseconds gap, const Profile& traced) {
  double close = 0;
  for (std::size_t index = 0; index < timed.nodes.size(); ++index) {
    const Microseconds reading = timed.nodes[index].time.alone.median - gap;
    const Microseconds exact = traced.nodes[index].kernel_time.median;
    if (std::chrono::abs(reading - exact) <= std::max(Microseconds(1), 0.05 * exact)) ++close;
  }
  return close / static_cast<double>(timed.nodes.size());
}

// CUPTI lengthens the kernels that it times, so steps from before it was loaded are compared too.
std::string accuracy(const std::string& workload, const Device& device) {
  Task task = ready_task(workload, device);
  const Profile plain = profile_steps(task, kProfileTime, false);
  const Profile traced = profile_steps(task, kProfileTime, true);
  if (!traced.starts_measured) throw std::runtime_error(traced.notes.at(0));
  return fmt::format(
      R"("nodes":{},"same_steps":{:.3f},"untraced_steps":{:.3f},"untraced_steps_with_gap":{:.3f})",
      traced.nodes.size(), share_close(traced, traced.launch_gap, traced),
      share_close(plain, plain.launch_gap, traced), share_close(plain, {}, traced));
}

// The median window of timed steps over that of untimed ones, run in turn, less one.
double cost_of(Task& task, View view, bool kernels) {
  constexpr std::size_t kWindows = 9;
  constexpr std::size_t kSteps = 4;
  reprise::Profiler profiler(task.step, {.warm_up = 0, .view = view, .kernels = kernels});
  std::vector<Seconds> untimed;
  std::vector<Seconds> timed;
  for (std::size_t window = 0; window < kWindows; ++window) {
    profiler.set_enabled(false);
    untimed.push_back(mean_step_time(task, kSteps));
    profiler.set_enabled(true);
    timed.push_back(mean_step_time(task, kSteps));
  }
  if (profiler.report().steps != kWindows * kSteps) {
    throw std::runtime_error("a step was not timed");
  }
  return median(timed) / median(untimed) - 1;
}

// Alone, a step also loses its overlap. The serial plan has none to lose.
std::string cost(const std::string& workload, const Device& device) {
  Task task = ready_task(workload, device);
  Task serial = ready_task(workload, device, {.program = {.serial = true}});
  const double as_run = cost_of(task, View::as_run, false);
  const double alone = cost_of(task, View::alone, false);
  const double marks = cost_of(serial, View::alone, false);
  const double traced = cost_of(task, View::as_run, true);
  return fmt::format(
      R"("as_run":{:.4f},"alone":{:.4f},"alone_if_serial":{:.4f},"as_run_with_kernels":{:.4f})",
      as_run, alone, marks, traced);
}

// The node is as long as a small product, and its time follows its size.
std::string save_planted(const std::string& workload, const Device& device, bool slowed,
                         const std::string& file) {
  const reprise::Tensor ballast = device.zeros({(slowed ? 11 : 10) * (std::int64_t{1} << 20U)});
  Task task = ready_task(workload, device, {.addition = [&] {
                           const reprise::Scope scope("planted");
                           assign(ballast, 1.0);
                         }});
  const Profile profile = profile_steps(task, kProfileTime, false);
  profile.save(file);
  return fmt::format(R"("planted_us":{:.2f})",
                     (profile.nodes.back().time.alone.median - profile.launch_gap).count());
}

int run(const std::vector<std::string>& words) {
  const bool measures = words.size() == 2 && (words[0] == "accuracy" || words[0] == "cost");
  const bool saves = words.size() == 3 && (words[0] == "usual" || words[0] == "slowed");
  if ((!measures && !saves) || !models::workloads().contains(words[1])) {
    std::cerr << kUsage;
    return 2;
  }
  const Device device = Device::open("cuda", {.tf32 = true});
  const auto measure = words[0] == "cost" ? cost : accuracy;
  const std::string figures = saves ? save_planted(words[1], device, words[0] == "slowed", words[2])
                                    : measure(words[1], device);
  std::cout << fmt::format(R"({{"check":"{}","workload":"{}",{}}})", words[0], words[1], figures)
            << '\n'
            << std::flush;
  if (!std::cout) throw std::runtime_error("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  return bench::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << "profiler-check: " << error.what() << '\n';
  return 1;
}
