#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "backends/backend.h"
#include "backends/seed.h"
#include "device/attachments.h"
#include "device/pending_releases.h"
#include "device/stream_set.h"
#include "reprise/device.h"

namespace reprise {

class ErrorFlag;

namespace memory {
class Heap;
class ScratchStack;
}  // namespace memory

/// All that one opened `Device` owns. Any thread may call any member.
class DeviceState {
 public:
  /// `properties` is an entry of `list_devices`. Throws `InvalidArgument` for bad options.
  DeviceState(const DeviceProperties& properties, const DeviceOptions& options);
  ~DeviceState();
  DeviceState(const DeviceState&) = delete;
  DeviceState& operator=(const DeviceState&) = delete;
  DeviceState(DeviceState&&) = delete;
  DeviceState& operator=(DeviceState&&) = delete;

  [[nodiscard]] const DeviceProperties& properties() const { return *properties_; }
  [[nodiscard]] bool tf32() const { return tf32_; }
  [[nodiscard]] bool deterministic() const { return deterministic_; }
  [[nodiscard]] bool plan_only() const { return plan_only_; }
  [[nodiscard]] const Checks& checks() const { return checks_; }
  [[nodiscard]] std::uint32_t random_sequence() const { return random_sequence_; }
  [[nodiscard]] const std::optional<std::string>& cache_folder() const { return cache_folder_; }

  /// They are destroyed first, while the streams, the memory and the replayer still exist.
  [[nodiscard]] Attachments& attachments() { return attachments_; }

  /// Made at its first use.
  [[nodiscard]] backend::Replayer& replayer();
  /// For tests, before anything has used `replayer`.
  void set_replayer(std::unique_ptr<backend::Replayer> replayer);

  [[nodiscard]] std::uint64_t seed() const { return seed_->get().value; }
  /// Also starts the cuRAND generator of every stream again, even if the seed is the same.
  void set_seed(std::uint64_t seed) { seed_->set(seed); }

  /// Whether `stream` runs on this device's hardware, whichever `Device` made it.
  [[nodiscard]] bool shares_hardware_with(const backend::Stream& stream) const {
    return stream.device() == properties_->id;
  }
  /// `chosen`, or the compute stream if that is null. For a stream of other hardware it throws
  /// `InvalidArgument`, naming `action`.
  [[nodiscard]] const Stream& stream_or_compute(const Stream* chosen, std::string_view action);

  [[nodiscard]] ErrorFlag& error_flag() { return *error_flag_; }
  [[nodiscard]] StreamSet& streams() { return streams_; }
  [[nodiscard]] backend::Backend& backend() { return *backend_; }
  [[nodiscard]] memory::Heap& heap() { return *heap_; }
  [[nodiscard]] memory::ScratchStack& scratch() { return *scratch_; }
  [[nodiscard]] PendingReleases& pending_releases() { return pending_releases_; }

  /// False in a process that has loaded both shared libraries, if the other one opened the device.
  [[nodiscard]] bool is_of_this_library() const noexcept { return library_ == this_library(); }

 private:
  /// An address that is another in each shared library.
  [[nodiscard]] static const void* this_library() noexcept;

  const void* library_ = this_library();
  const DeviceProperties* properties_;
  bool tf32_;
  bool deterministic_;
  bool plan_only_;
  Checks checks_;
  std::uint32_t random_sequence_;
  std::optional<std::string> cache_folder_;
  std::shared_ptr<ErrorFlag> error_flag_;
  std::shared_ptr<Seed> seed_;
  std::shared_ptr<memory::Heap> heap_;
  std::unique_ptr<backend::Backend> backend_;
  StreamSet streams_;
  std::shared_ptr<memory::ScratchStack> scratch_;
  std::mutex replayer_mutex_;
  std::unique_ptr<backend::Replayer> replayer_;
  PendingReleases pending_releases_;
  Attachments attachments_;
};

}  // namespace reprise
