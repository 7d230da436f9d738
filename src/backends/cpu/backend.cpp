#include "backends/cpu/backend.h"

#include <fmt/format.h>

#include <string_view>

#include "backends/cpu/replayer.h"
#include "backends/cpu/stream.h"
#include "backends/cuda/location.h"
#include "base/build.h"
#include "reprise/error.h"

namespace reprise::cpu {
namespace {

void require_host_access(const void* pointer, std::string_view role) {
  if constexpr (kCudaBuilt) {
    if (const cuda::Location place = cuda::locate(pointer); place.kind == cuda::MemoryKind::gpu) {
      throw InvalidArgument(
          fmt::format("Device::copy on the CPU: the {} is memory of {}; copy with that device",
                      role, to_string(place.device)));
    }
  }
}

[[noreturn]] void refuse_lent_stream() {
  throw InvalidArgument("a CUDA stream was given, but the device is the CPU");
}

class CpuBackend final : public backend::Backend {
 public:
  [[nodiscard]] std::shared_ptr<backend::Stream> make_stream(std::uint64_t) override {
    return cpu::make_stream();
  }

  [[nodiscard]] std::unique_ptr<backend::Replayer> make_replayer() override {
    return cpu::make_replayer();
  }

  void follow(backend::Stream&, LentStream) override { refuse_lent_stream(); }
  void lead(backend::Stream&, LentStream) override { refuse_lent_stream(); }

  void copy(std::span<std::byte> to, std::span<const std::byte> from, backend::Stream& stream,
            const CopyOptions&) override {
    require_host_access(to.data(), "destination");
    require_host_access(from.data(), "source");
    stream.copy(to.data(), from.data(), to.size());
  }
};

}  // namespace

std::unique_ptr<backend::Backend> make_backend(const DeviceOptions& options) {
  if (options.compute_stream) {
    throw InvalidArgument(
        "Device::open: compute_stream is a CUDA stream, but the device is the CPU");
  }
  return std::make_unique<CpuBackend>();
}

}  // namespace reprise::cpu
