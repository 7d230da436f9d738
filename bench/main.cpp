// Times one training step, by the method of bench/peers/torch_train.py and with the same keys.

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <iostream>
#include <stdexcept>

#include "models/workloads.h"
#include "task.h"

namespace bench {
namespace {

using reprise::Device;
using Clock = std::chrono::steady_clock;

constexpr Seconds kWindow{0.4};
constexpr Seconds kProfileTime{0.8};

struct Profiling {
  bool print = false;
  std::string file;
  bool kernels = false;
};

std::map<std::string, reprise::Pass> passes_by_name() {
  std::map<std::string, reprise::Pass> passes;
  for (const reprise::Pass pass : reprise::all_passes()) passes.emplace(to_string(pass), pass);
  return passes;
}

double rounded(double value, int places) {
  const double scale = std::pow(10, places);
  return std::round(value * scale) / scale;
}

void add_sizes(const reprise::Plan& plan, nlohmann::ordered_json& result) {
  result["nodes"] = plan.node_count();
  result["arena_mib"] = rounded(static_cast<double>(plan.arena_bytes()) / 0x1p20, 1);
  result["carried_mib"] = rounded(static_cast<double>(plan.carried_bytes()) / 0x1p20, 1);
  result["live_peak_mib"] = rounded(static_cast<double>(plan.live_peak_bytes()) / 0x1p20, 1);
}

// The mean step time in each of five windows, least first.
std::array<Seconds, 5> window_times(Task& work) {
  const auto steps = std::max<std::int64_t>(2, std::llround(kWindow / mean_step_time(work, 3)));
  std::array<Seconds, 5> times{};
  for (Seconds& time : times) time = mean_step_time(work, steps);
  std::ranges::sort(times);
  return times;
}

nlohmann::ordered_json measure(const std::string& name, const std::string& device_name,
                               TaskOptions options, const Profiling& profiling) {
  const Device device = Device::open(device_name, {.tf32 = true});
  device.wait();  // Starts CUDA, which the peers' time to the first step leaves out too.

  const Clock::time_point start = Clock::now();
  const bool on_gpu = device.id().kind == reprise::DeviceKind::cuda;
  options.mixed_precision = on_gpu;
  Task work = make_task(name, device, std::move(options));
  mean_step_time(work, 1);
  const Seconds first_step = Clock::now() - start;

  mean_step_time(work, 5);
  const std::array<Seconds, 5> times = window_times(work);
  // A step that has gone wrong could be fast for that very reason.
  if (!std::isfinite(work.step(work.inputs, work.labels).item())) {
    throw std::runtime_error("the loss is no longer finite");
  }
  nlohmann::ordered_json result{{"workload", name},
                                {"peer", "reprise"},
                                {"step_ms", rounded(1e3 * times[2].count(), 4)},
                                {"spread", rounded(times.back() / times.front() - 1, 3)},
                                {"first_step_s", rounded(first_step.count(), 2)}};
  add_sizes(work.step.plan({work.inputs, work.labels}), result);
  if (on_gpu) {
    const reprise::MemoryReport memory = device.memory();
    result["peak_allocated_mib"] = memory.live_peak_bytes >> 20U;
    result["peak_reserved_mib"] = memory.pool_peak_bytes >> 20U;
  }
  if (profiling.print) {
    const reprise::Profile report = profile_steps(work, kProfileTime, profiling.kernels);
    if (!profiling.file.empty()) report.save(profiling.file);
    result["profiled_step_ms"] = rounded(report.step.as_run.median.count() / 1e3, 4);
    std::cerr << report.table(reprise::View::alone) << '\n' << report.table(reprise::View::as_run);
  }
  return result;
}

nlohmann::ordered_json plan(const std::string& name, const TaskOptions& options) {
  Task work = make_task(name, Device::open("cpu", {.tf32 = true, .plan_only = true}), options);
  const Clock::time_point start = Clock::now();
  const reprise::Plan made = work.step.plan({work.inputs, work.labels});
  const Seconds time = Clock::now() - start;
  nlohmann::ordered_json result{{"workload", name}};
  add_sizes(made, result);
  result["plan_s"] = rounded(time.count(), 4);
  return result;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  std::string workload;
  std::string device = "auto";
  bench::TaskOptions options;
  bench::Profiling profiling;
  std::vector<std::string> without;
  std::optional<std::uint32_t> budget_mib;
  bool plan_only = false;
  CLI::App app("Times one training step, and prints one line of JSON.", "reprise-bench");
  app.add_option("workload", workload, "The model")
      ->required()
      ->check(CLI::IsMember(models::workloads()));
  app.add_option("--device", device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  app.add_option("--batch", options.batch, "Another batch size")->check(CLI::PositiveNumber);
  app.add_option("--length", options.length, "Another length of a text, or side of an image")
      ->check(CLI::PositiveNumber);
  app.add_option("--without", without, "Passes to switch off, with commas between")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(bench::passes_by_name()));
  app.add_option("--budget", budget_mib, "The largest arena, in MiB")
      ->check(CLI::NonNegativeNumber);
  app.add_flag("--profile", profiling.print,
               "Also time every node, and print the tables to standard error");
  app.add_option("--save", profiling.file, "Also write the profile to this file")
      ->needs("--profile");
  app.add_flag("--kernels", profiling.kernels, "Also ask CUPTI for each node's kernels")
      ->needs("--profile");
  app.add_flag("--plan-only", plan_only,
               "Only plan the step for a GPU, with no GPU and no memory for its tensors")
      ->excludes("--profile");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  for (const std::string& pass : without) {
    options.program.without.insert(bench::passes_by_name().at(pass));
  }
  if (budget_mib) options.program.memory_budget_bytes = std::size_t{*budget_mib} << 20U;
  const auto result = plan_only ? bench::plan(workload, options)
                                : bench::measure(workload, device, options, profiling);
  std::cout << result.dump() << '\n' << std::flush;
  if (!std::cout) throw std::runtime_error("cannot write to standard output");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "reprise-bench: " << error.what() << '\n';
  return 1;
}
