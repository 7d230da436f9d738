#include "debug/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "backends/cuda/current_device.h"
#include "base/build.h"
#include "debug/finite_check.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "reprise/error.h"

namespace reprise::runtime {
namespace {

using Bytes = std::span<std::byte>;

Bytes extent_of(void* address, const Layout& layout) {
  return {static_cast<std::byte*>(address), layout.extent_bytes()};
}

// What some memory held when this was made.
class Snapshot {
 public:
  Snapshot(backend::Stream& stream, std::vector<NamedMemory> regions)
      : stream_(&stream), regions_(std::move(regions)) {
    for (const NamedMemory& region : regions_) contents_.push_back(read(region.bytes));
  }

  // Names the first byte outside `allowed` that differs now.
  [[nodiscard]] std::optional<std::string> first_change(std::span<const Bytes> allowed) const {
    for (std::size_t index = 0; index < regions_.size(); ++index) {
      const auto& [name, bytes] = regions_[index];
      const std::vector<std::byte>& before = contents_[index];
      std::vector<std::byte> now = read(bytes);
      for (const Bytes part : allowed) {
        const std::ptrdiff_t begin = offset_in(bytes, part.data());
        const std::ptrdiff_t end = offset_in(bytes, part.data() + part.size());
        std::copy(before.begin() + begin, before.begin() + end, now.begin() + begin);
      }
      if (now == before) continue;
      return fmt::format("byte {} of {}", std::ranges::mismatch(now, before).in1 - now.begin(),
                         name);
    }
    return std::nullopt;
  }

 private:
  // Held to the ends of `bytes`.
  static std::ptrdiff_t offset_in(Bytes bytes, std::byte* address) {
    return std::clamp(address, bytes.data(), bytes.data() + bytes.size(), std::less()) -
           bytes.data();
  }

  [[nodiscard]] std::vector<std::byte> read(Bytes bytes) const {
    return fetch<std::byte>(*stream_, bytes.data(), bytes.size());
  }

  backend::Stream* stream_;
  std::vector<NamedMemory> regions_;
  std::vector<std::vector<std::byte>> contents_;
};

class CheckedLaunch {
 public:
  CheckedLaunch(const Device& device, Subject subject, Kernel kernel)
      : device_(&device.impl()), subject_(std::move(subject)), kernel_(std::move(kernel)) {}

  void operator()(const Launch& launch) {
    try {
      launch.stream.wait();
    } catch (...) {
      rethrow_within("before it started");
    }
    std::optional<FiniteCheck> finite;
    if (device_->checks().finite) finite.emplace(*device_, subject_, launch);
    if (device_->checks().closures && subject_.op.opaque()) {
      run_watched(launch);
    } else {
      run(launch);
    }
    // An index out of range leaves NaN too, and has a better error of its own.
    if (finite && !device_->error_flag().is_raised()) finite->conclude();
  }

 private:
  // A closure is captured as in any replay, so that it is called as seldom and freezes as much.
  [[nodiscard]] bool needs_capture() const {
    return device_->properties().id.kind == DeviceKind::cuda && subject_.op.opaque() &&
           subject_.op.capturable() && !replay_;
  }

  [[nodiscard]] std::shared_ptr<backend::Replay> capture(const Launch& launch) const {
    const auto enqueue = [&](backend::Stream& stream) {
      kernel_.launch({.stream = stream,
                      .inputs = launch.inputs,
                      .outputs = launch.outputs,
                      .workspace = launch.workspace});
    };
    return device_->replayer().build({{.enqueue = enqueue}}, nullptr);
  }

  void run(const Launch& launch) {
    if (needs_capture()) replay_ = capture(launch);
    if (replay_) {
      replay_->launch(launch.stream);
    } else {
      kernel_.launch(launch);
    }
    launch.stream.wait();
  }

  void run_watched(const Launch& launch) {
    const Snapshot snapshot(launch.stream, watched_memory(launch));
    if (needs_capture()) {
      std::shared_ptr<backend::Replay> replay = capture(launch);
      if constexpr (kCudaBuilt) cuda::wait_for_whole_gpu();
      // A capture runs nothing, so what has run by now was no part of it.
      if (const std::optional<std::string> change = snapshot.first_change({})) {
        throw CheckFailed(fmt::format(
            "it changed {} while it was being captured, which no replay would do again: launch "
            "only on the stream of its Context, or do not mark it capturable",
            *change));
      }
      replay_ = std::move(replay);
    }
    run(launch);
    std::vector<Bytes> allowed{workspace_of(launch)};
    for (std::size_t index = 0; index < launch.outputs.size(); ++index) {
      allowed.push_back(extent_of(launch.outputs[index], subject_.signature.outputs[index]));
    }
    if (const std::optional<std::string> change = snapshot.first_change(allowed)) {
      throw CheckFailed(
          fmt::format("it changed {}, which is not within its declared writes", *change));
    }
  }

  [[nodiscard]] Bytes workspace_of(const Launch& launch) const {
    return {static_cast<std::byte*>(launch.workspace), kernel_.workspace_bytes};
  }

  // The operands come first, since they have the more telling names.
  [[nodiscard]] std::vector<NamedMemory> watched_memory(const Launch& launch) const {
    std::vector<NamedMemory> regions;
    const auto add = [&](std::string_view role, std::span<void* const> addresses,
                         const std::vector<Layout>& layouts) {
      for (std::size_t index = 0; index < addresses.size(); ++index) {
        regions.push_back({.name = fmt::format("its {} {}", role, index),
                           .bytes = extent_of(addresses[index], layouts[index])});
      }
    };
    add("read", launch.inputs, subject_.signature.inputs);
    add("write", launch.outputs, subject_.signature.outputs);
    regions.push_back({.name = "its scratch", .bytes = workspace_of(launch)});
    regions.insert(regions.end(), subject_.surroundings.begin(), subject_.surroundings.end());
    return regions;
  }

  DeviceState* device_;
  Subject subject_;
  Kernel kernel_;
  std::shared_ptr<backend::Replay> replay_;
};

}  // namespace

bool has_checks(const Device& device) {
  const Checks& checks = device.impl().checks();
  return checks.faults || checks.finite || checks.closures;
}

Kernel with_checks(const Device& device, Subject subject, Kernel kernel) {
  const std::size_t workspace_bytes = kernel.workspace_bytes;
  return {.launch = CheckedLaunch(device, std::move(subject), std::move(kernel)),
          .workspace_bytes = workspace_bytes};
}

}  // namespace reprise::runtime
