#include "backends/cuda/location.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "backends/cuda/driver.h"
#include "backends/cuda/inventory.h"
#include "backends/forks.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

// All zero for an address that CUDA does not know.
struct Attributes {
  unsigned memory_type = 0;
  unsigned managed = 0;
  int ordinal = 0;
  CUdeviceptr start = 0;
  std::size_t bytes = 0;
  unsigned from_cuda_malloc = 0;

  [[nodiscard]] MemoryKind kind() const {
    if (managed != 0) return MemoryKind::unified;
    if (memory_type == CU_MEMORYTYPE_DEVICE) return MemoryKind::gpu;
    return memory_type == CU_MEMORYTYPE_HOST ? MemoryKind::pinned : MemoryKind::pageable;
  }
};

Attributes attributes_of(CUdeviceptr address) {
  Attributes found;
  if (address == 0 || inventory().gpus.empty() || is_claimed_by_parent(DeviceKind::cuda)) {
    return found;
  }
  std::array names{
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
      CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
  std::array<void*, names.size()> values{&found.memory_type, &found.managed,
                                         &found.ordinal,     &found.start,
                                         &found.bytes,       &found.from_cuda_malloc};
  const CUresult status =
      driver().pointer_attributes(names.size(), names.data(), values.data(), address);
  if (status == CUDA_SUCCESS) return found;
  // The driver has ended, and no memory of a GPU is left.
  if (status == CUDA_ERROR_DEINITIALIZED || status == CUDA_ERROR_NOT_INITIALIZED) return {};
  throw BackendError(
      fmt::format("cuPointerGetAttributes failed: driver status {}", static_cast<int>(status)));
}

}  // namespace

Location locate(const void* pointer) {
  const Attributes found = attributes_of(reinterpret_cast<CUdeviceptr>(pointer));
  const MemoryKind kind = found.kind();
  if (kind == MemoryKind::pageable || kind == MemoryKind::pinned) return {.kind = kind};
  return {.kind = kind, .device = {.kind = DeviceKind::cuda, .index = std::max(found.ordinal, 0)}};
}

MemoryKind kind_of(std::span<const std::byte> range, std::string_view what) {
  const auto address = reinterpret_cast<CUdeviceptr>(range.data());
  const Attributes first = attributes_of(address);
  const MemoryKind kind = first.kind();
  if (kind == MemoryKind::pageable) return kind;
  const auto ends_alike = [&] { return attributes_of(address + range.size() - 1).kind() == kind; };
  if (kind == MemoryKind::pinned) return ends_alike() ? kind : MemoryKind::pageable;

  const std::size_t room = first.start + first.bytes - address;
  if (first.bytes == 0 || range.size() <= room) return kind;
  // With the virtual memory API, neighbouring address ranges can make one valid array.
  if (kind == MemoryKind::gpu && first.from_cuda_malloc == 0 && ends_alike()) return kind;
  throw InvalidArgument(
      fmt::format("{} has {} bytes, but its allocation ends after {}", what, range.size(), room));
}

}  // namespace reprise::cuda
