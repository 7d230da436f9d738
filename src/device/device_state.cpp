#include "device/device_state.h"

#include <fmt/format.h>

#include <utility>

#include "backends/cpu/backend.h"
#include "backends/cuda/allocators.h"
#include "backends/cuda/backend.h"
#include "backends/host_memory.h"
#include "base/build.h"
#include "device/error_flag.h"
#include "device/requested_checks.h"
#include "memory/heap.h"
#include "memory/scratch_stack.h"
#include "memory/teardown.h"
#include "reprise/error.h"

namespace reprise {
namespace {

memory::Sources sources_of(DeviceId id, const std::shared_ptr<Allocator>& lent) {
  if constexpr (kCudaBuilt) {
    if (id.kind == DeviceKind::cuda) return cuda::memory_sources(id, lent);
  }
  return cpu::memory_sources(lent);
}

std::shared_ptr<memory::Heap> heap_for(DeviceId id, const DeviceOptions& options) {
  const Device* const other = options.share_pool_with;
  if (options.plan_only && (id.kind != DeviceKind::cpu || other || options.allocator)) {
    throw InvalidArgument("Device::open: plan_only is for \"cpu\", with a pool of its own");
  }
  if (!other) {
    const auto allocator = options.plan_only ? cpu::address_allocator() : options.allocator;
    return std::make_shared<memory::Heap>(to_string(id), sources_of(id, allocator),
                                          options.pool_limit_bytes);
  }
  if (other->impl().plan_only()) {
    throw InvalidArgument("Device::open: a device opened as plan_only has no memory to share");
  }
  if (other->id() != id) {
    throw InvalidArgument(fmt::format("Device::open: {} cannot share the pool of {}", to_string(id),
                                      to_string(other->id())));
  }
  if (options.allocator || options.pool_limit_bytes) {
    throw InvalidArgument(
        "Device::open: share_pool_with takes that pool's allocator and limit; leave allocator and "
        "pool_limit_bytes unset");
  }
  return other->impl().heap().shared_from_this();
}

std::unique_ptr<backend::Backend> backend_for(DeviceId id, const DeviceOptions& options,
                                              const std::shared_ptr<Seed>& seed,
                                              const std::shared_ptr<memory::Heap>& heap) {
  if constexpr (kCudaBuilt) {
    if (id.kind == DeviceKind::cuda) return cuda::make_backend(id, options, seed, heap);
  }
  return cpu::make_backend(options);
}

}  // namespace

DeviceState::DeviceState(const DeviceProperties& properties, const DeviceOptions& options)
    : properties_(&properties),
      tf32_(options.tf32),
      deterministic_(options.deterministic),
      plan_only_(options.plan_only),
      checks_(requested_checks(options.checks)),
      random_sequence_(options.random_sequence),
      cache_folder_(options.cache_folder),
      error_flag_(std::make_shared<ErrorFlag>()),
      seed_(std::make_shared<Seed>(options.seed)),
      heap_(heap_for(properties.id, options)),
      backend_(backend_for(properties.id, options, seed_, heap_)),
      streams_(*backend_, options.alternate_streams, error_flag_),
      scratch_(std::make_shared<memory::ScratchStack>(
          heap_, options.scratch.resolve(properties.memory_bytes))) {
  // The host may already have work on a stream that it lends, which `wait` must cover.
  if (options.compute_stream) (void)streams_.compute();
}

// The attachments go first, and with them the code of kernels that may still be running.
DeviceState::~DeviceState() {
  memory::without_throwing("closing a device", [this] { streams_.compute().wait(); });
}

const void* DeviceState::this_library() noexcept {
  static constexpr char kMark = 0;
  return &kMark;
}

backend::Replayer& DeviceState::replayer() {
  const std::scoped_lock lock(replayer_mutex_);
  if (!replayer_) replayer_ = backend_->make_replayer();
  return *replayer_;
}

void DeviceState::set_replayer(std::unique_ptr<backend::Replayer> replayer) {
  const std::scoped_lock lock(replayer_mutex_);
  replayer_ = std::move(replayer);
}

const Stream& DeviceState::stream_or_compute(const Stream* chosen, std::string_view action) {
  if (!chosen) return streams_.compute();
  if (shares_hardware_with(*chosen->impl())) return *chosen;
  throw InvalidArgument(fmt::format("{}: the stream belongs to {}, but the device is {}", action,
                                    to_string(chosen->impl()->device()),
                                    to_string(properties_->id)));
}

}  // namespace reprise
