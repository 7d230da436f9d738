#include "random/draw.h"

#include <fmt/format.h>

#include <array>
#include <memory>
#include <mutex>
#include <utility>

#include "base/build.h"
#include "device/device_state.h"
#include "device/random_identity.h"
#include "random/kernels.h"
#include "record/issue.h"
#include "record/recording.h"
#include "reprise/error.h"
#include "reprise/random.h"

namespace reprise {
namespace random {
namespace {

Layout key_layout() {
  return Layout::dense({2}, DType::int64);
}

// The seed and the count of draws so far. They live on the device, so that a replay can move on.
class Position {
 public:
  explicit Position(const Device& device)
      : memory_(device.reserve(key_layout().extent_bytes(), {.tag = "random"})) {
    // Making the state is no part of a step, so it is not refused or recorded as one.
    const RecordingMark::Lifted outside_any_step;
    restart(device, device.impl().seed());
  }

  void restart(const Device& device, std::uint64_t seed) const {
    if (device.impl().plan_only()) return;
    const std::array<std::uint64_t, 2> key{seed, 0};
    device.copy(memory_.bytes(), std::as_bytes(std::span(key)), {.blocking = false});
  }

  // The tensor keeps the device alive, and with it this memory.
  [[nodiscard]] Tensor tensor(const Device& device) const {
    Tensor state = device.borrow(memory_.data(), key_layout());
    runtime::set_name(state, "random state");
    return state;
  }

 private:
  Reservation memory_;
};

// Copies the position to a key, and moves it past `count` draws.
class Advance final : public runtime::Op {
 public:
  explicit Advance(std::shared_ptr<const std::uint64_t> count) : count_(std::move(count)) {}

  [[nodiscard]] std::string_view kind() const override { return "advance"; }

  [[nodiscard]] bool same_as(const Op& other) const override {
    const auto* const later = dynamic_cast<const Advance*>(&other);
    return later != nullptr && *later->count_ == *count_;
  }

  [[nodiscard]] runtime::Kernel prepare(const Device& device,
                                        const runtime::Signature& /*signature*/) const override {
    const Stride stride{.draws = *count_,
                        .key_shift = key_shift_of(device.impl().random_sequence())};
    if constexpr (kCudaBuilt) {
      if (device.id().kind == DeviceKind::cuda) return {.launch = advance_on_cuda(stride)};
    }
    return {.launch = advance_on_cpu(stride)};
  }

 private:
  std::shared_ptr<const std::uint64_t> count_;
};

// Draws that share one key: all those of a recorded step, or a single eager one.
class Batch {
 public:
  Batch(const Device& device, SourceLine where) {
    Label label = scoped_label("", where);
    label.name = "random/advance";
    const runtime::Call call("advance", device, std::move(label));
    key_ = call.allocate(key_layout());
    const std::array outputs{key_,
                             device.impl().attachments().get<Position>(device).tensor(device)};
    call.apply_in_place(std::make_shared<Advance>(count_), {}, outputs);
  }

  // A recorded `Advance` reads the count when it is prepared, after the last draw. So draws that a
  // pass finds dead still count, as they do in eager work.
  Draw next() {
    *count_ = ++taken_;
    return {.key = key_, .offset = taken_ - 1};
  }

 private:
  std::shared_ptr<std::uint64_t> count_ = std::make_shared<std::uint64_t>(1);
  std::uint64_t taken_ = 0;
  Tensor key_;
};

KeyedDraws*& innermost_keyed_draws() {
  thread_local KeyedDraws* draws = nullptr;
  return draws;
}

}  // namespace

Draw next_draw(const Device& device, SourceLine where) {
  if (KeyedDraws* const keyed = KeyedDraws::current()) {
    const runtime::Call call("draw", {keyed->key()}, where);
    if (&call.device().impl() != &device.impl()) {
      call.reject("the key of KeyedDraws is on another device: copy it to the one that draws");
    }
    return {.key = keyed->key(), .offset = keyed->take_number()};
  }
  if (runtime::Recording* const recording = runtime::Recording::current()) {
    return recording->attachments().get<Batch>(device, where).next();
  }
  return Batch(device, where).next();
}

}  // namespace random

KeyedDraws::KeyedDraws(Tensor key, std::uint64_t first)
    : key_(std::move(key)), next_(first), outer_(current()) {
  if (key_.layout() != random::key_layout()) {
    throw InvalidArgument(fmt::format("the key of KeyedDraws must be {} without gaps, not {}",
                                      to_string(random::key_layout()), to_string(key_.layout())));
  }
  random::innermost_keyed_draws() = this;
}

KeyedDraws::~KeyedDraws() {
  random::innermost_keyed_draws() = outer_;
}

KeyedDraws* KeyedDraws::current() noexcept {
  return random::innermost_keyed_draws();
}

NamedTensors random_state(const Device& device) {
  const Tensor state = device.impl().attachments().get<random::Position>(device).tensor(device);
  NamedTensors named{{"random.state", state}};
  if (has_random_rival(device)) {
    named.emplace("random.tag@" + random_identity(device),
                  state.view(Layout::dense({0}, state.dtype())));
  }
  return named;
}

void Device::seed(std::uint64_t seed) const {
  RecordingMark::refuse("Device::seed");
  // On the CPU, another thread's draw would otherwise move the position while it is written.
  const std::scoped_lock lock(compute_stream().impl()->launch_mutex());
  impl().set_seed(seed);
  impl().attachments().get<random::Position>(*this).restart(*this, seed);
}

}  // namespace reprise
