#include "reprise/readback.h"

#include <fmt/format.h>

#include <array>
#include <cstring>
#include <mutex>
#include <type_traits>
#include <utility>

#include "backends/backend.h"
#include "base/element.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "record/issue.h"
#include "reprise/device.h"
#include "reprise/error.h"
#include "tensor/storage.h"

namespace reprise {
namespace {

constexpr std::size_t kSlotCount = 256;
constexpr std::size_t kSlotBytes = sizeof(std::int64_t);

double value_at(const std::byte* bytes, DType dtype) {
  return with_element_type(dtype, [&]<class T>(T value) {
    std::memcpy(&value, bytes, sizeof value);
    if constexpr (std::is_integral_v<T>) {
      return static_cast<double>(value);
    } else {
      return static_cast<double>(to_float(value));
    }
  });
}

template <class State>
State& checked(const std::unique_ptr<State>& state) {
  if (!state) throw InvalidState("this Readback was moved from");
  return *state;
}

}  // namespace

// A ring of pinned slots. Values are numbered as they are added, and leave it in that order.
class Readback::State {
 public:
  explicit State(Device device)
      : device_(std::move(device)),
        pinned_(
            device_.reserve(kSlotCount * kSlotBytes, {.space = Space::pinned, .tag = "readback"})) {
    for (Slot& slot : slots_) slot.copied = stream().make_event(backend::EventUse::ordering);
  }

  void add(const Tensor& scalar, SourceLine where) {
    runtime::refuse_while_recording("Readback::add", where);
    const runtime::Call call("Readback::add", {scalar}, where);
    if (scalar.device() != device_) {
      call.reject(fmt::format("it reads from {}, but the tensor is on {}", to_string(device_.id()),
                              runtime::describe_other(scalar.device(), device_)));
    }
    if (scalar.layout().element_count() != 1) {
      call.reject(fmt::format("{} is not a single element", to_string(scalar.layout())));
    }
    const void* const from = scalar.data(where);
    const std::scoped_lock lock(mutex_);
    if (added_ - collected_ == kSlotCount) collect_oldest();
    stream().copy(bytes(added_), from, size_bytes(scalar.dtype()));
    slot(added_).dtype = scalar.dtype();
    slot(added_).copied->record(stream());
    ++added_;
  }

  std::vector<double> take_arrived() {
    const std::scoped_lock lock(mutex_);
    while (collected_ < added_ && slot(collected_).copied->done()) collect_oldest();
    return take_collected();
  }

  std::vector<double> take_all() {
    const std::scoped_lock lock(mutex_);
    while (collected_ < added_) collect_oldest();
    return take_collected();
  }

 private:
  struct Slot {
    std::unique_ptr<backend::Event> copied;
    DType dtype = DType::float32;
  };

  [[nodiscard]] backend::Stream& stream() const { return *device_.compute_stream().impl(); }
  [[nodiscard]] Slot& slot(std::size_t number) { return slots_[number % kSlotCount]; }
  [[nodiscard]] std::byte* bytes(std::size_t number) const {
    return &pinned_.bytes()[number % kSlotCount * kSlotBytes];
  }

  void collect_oldest() {
    slot(collected_).copied->wait();
    values_.push_back(value_at(bytes(collected_), slot(collected_).dtype));
    ++collected_;
  }

  std::vector<double> take_collected() {
    device_.impl().error_flag().check();
    return std::exchange(values_, {});
  }

  Device device_;
  /// Goes back in the compute stream's order, so copies may still be under way at the end.
  Reservation pinned_;
  std::mutex mutex_;
  std::array<Slot, kSlotCount> slots_;
  std::size_t added_ = 0;
  std::size_t collected_ = 0;
  std::vector<double> values_;
};

Readback::Readback(const Device& device) : state_(std::make_unique<State>(device)) {}
Readback::~Readback() = default;
Readback::Readback(Readback&&) noexcept = default;
Readback& Readback::operator=(Readback&&) noexcept = default;

void Readback::add(const Tensor& scalar, SourceLine where) {
  checked(state_).add(scalar, where);
}

std::vector<double> Readback::take_arrived() {
  return checked(state_).take_arrived();
}

std::vector<double> Readback::take_all() {
  return checked(state_).take_all();
}

}  // namespace reprise
