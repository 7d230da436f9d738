#include "backends/cpu/properties.h"

#include <omp.h>

#include <fstream>
#include <string>

#include "backends/host_memory.h"

namespace reprise::cpu {
namespace {

std::string model_name() {
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";  // Arm kernels give no name.
}

}  // namespace

const DeviceProperties& properties() {
  // Never destroyed, since a device may be a static object of the host.
  static const auto* const described =
      new DeviceProperties{.name = model_name(),
                           .memory_bytes = host_capacity().total_bytes,
                           .processors = omp_get_max_threads()};
  return *described;
}

}  // namespace reprise::cpu
