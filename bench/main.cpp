// Times one training step, by the method of bench/peers/torch_train.py and with the same keys.

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <iostream>
#include <stdexcept>

#include "workloads.h"

namespace bench {
namespace {

using reprise::Device;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds kWindow{0.4};

double rounded(double value, int places) {
  const double scale = std::pow(10, places);
  return std::round(value * scale) / scale;
}

Seconds mean_step_time(const Device& device, Workload& work, std::int64_t steps) {
  device.wait();
  const Clock::time_point start = Clock::now();
  for (std::int64_t step = 0; step < steps; ++step) work.step(work.inputs, work.labels);
  device.wait();
  return Seconds(Clock::now() - start) / static_cast<double>(steps);
}

// The mean step time in each of five windows, least first.
std::array<Seconds, 5> window_times(const Device& device, Workload& work) {
  const auto steps =
      std::max<std::int64_t>(2, std::llround(kWindow / mean_step_time(device, work, 3)));
  std::array<Seconds, 5> times{};
  for (Seconds& time : times) time = mean_step_time(device, work, steps);
  std::ranges::sort(times);
  return times;
}

// Waiting after each step lets the profiler time every one.
reprise::Profile profile_steps(const Device& device, Workload& work) {
  const reprise::Profiler profiler(work.step);
  const Clock::time_point start = Clock::now();
  for (int step = 0; step < 10 || Clock::now() - start < kWindow; ++step) {
    mean_step_time(device, work, 1);
  }
  return profiler.report();
}

void run(const std::string& name, const std::string& device_name, bool profile) {
  const Device device = Device::open(device_name, {.tf32 = true});
  device.wait();  // Starts CUDA, which the peers' time to the first step leaves out too.

  const Clock::time_point start = Clock::now();
  Workload work = workloads().at(name)(device);
  mean_step_time(device, work, 1);
  const Seconds first_step = Clock::now() - start;

  mean_step_time(device, work, 5);
  const std::array<Seconds, 5> times = window_times(device, work);
  nlohmann::ordered_json result{{"workload", name},
                                {"peer", "reprise"},
                                {"step_ms", rounded(1e3 * times[2].count(), 4)},
                                {"spread", rounded(times.back() / times.front() - 1, 3)},
                                {"first_step_s", rounded(first_step.count(), 2)}};
  if (device.id().kind == reprise::DeviceKind::cuda) {
    const reprise::MemoryReport memory = device.memory();
    result["peak_allocated_mib"] = memory.live_peak_bytes >> 20U;
    result["peak_reserved_mib"] = memory.pool_peak_bytes >> 20U;
  }
  if (profile) {
    const reprise::Profile report = profile_steps(device, work);
    result["profiled_step_ms"] = rounded(report.step.as_run.median.count() / 1e3, 4);
    std::cerr << report.table(reprise::View::alone) << '\n' << report.table(reprise::View::as_run);
  }
  std::cout << result.dump() << '\n' << std::flush;
  if (!std::cout) throw std::runtime_error("cannot write to standard output");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  std::string workload;
  std::string device = "auto";
  bool profile = false;
  CLI::App app("Times one training step, and prints one line of JSON.", "reprise-bench");
  app.add_option("workload", workload, "The model")
      ->required()
      ->check(CLI::IsMember(bench::workloads()));
  app.add_option("--device", device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  app.add_flag("--profile", profile,
               "Also time every node, and print the tables to standard error");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  bench::run(workload, device, profile);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "reprise-bench: " << error.what() << '\n';
  return 1;
}
