#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "reprise/visibility.h"

namespace REPRISE_API reprise {

enum class DeviceKind : std::uint8_t { cpu, cuda };

/// A piece of hardware. Several `Device` objects may have the same one.
struct DeviceId {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  friend bool operator==(const DeviceId&, const DeviceId&) = default;
};

/// "cpu" or "cuda:N", as `Device::open` takes it.
[[nodiscard]] std::string to_string(DeviceId id);

struct DeviceProperties {
  DeviceId id;
  std::string name;
  std::size_t memory_bytes = 0;
  int processors = 0;  ///< A GPU's multiprocessors, or the threads that the CPU backend uses.
  /// The compute capability and the limits of one block. Zero for the CPU.
  int compute_major = 0;
  int compute_minor = 0;
  int max_threads_per_block = 0;
  std::size_t shared_memory_bytes_per_block = 0;
  /// False for a GPU below compute capability 8.0, which `Device::open` refuses.
  bool supported = true;
};

/// The CPU, then every visible GPU. The hardware is asked once, and no CUDA context is made.
[[nodiscard]] const std::vector<DeviceProperties>& list_devices();

/// The GPU that owns device or unified memory at `pointer`, and the CPU for any other address.
[[nodiscard]] DeviceId device_of(const void* pointer);

/// Makes a GPU this thread's current CUDA device, and restores the previous one when it ends. It
/// does nothing for the CPU.
class DeviceScope {
 public:
  explicit DeviceScope(DeviceId id);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  DeviceScope(DeviceScope&&) = delete;
  DeviceScope& operator=(DeviceScope&&) = delete;

 private:
  int previous_ = -1;
};

}  // namespace reprise
