#include "reprise/input_queue.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <stop_token>
#include <thread>
#include <tuple>
#include <utility>

#include "backends/backend.h"
#include "backends/forks.h"
#include "base/log.h"
#include "device/device_state.h"
#include "record/issue.h"
#include "reprise/device.h"
#include "reprise/error.h"
#include "tensor/sole_owner.h"
#include "tensor/storage.h"
#include "timing/step_gap.h"

namespace reprise {
namespace {

using runtime::TensorAccess;

// One is in use, one is being uploaded, and one is being filled.
constexpr std::size_t kSlotCount = 3;
constexpr std::string_view kTag = "inputs";

void check_specs(const runtime::Call& call, const std::vector<InputSpec>& specs) {
  if (specs.empty()) call.reject("a batch needs at least one tensor");
  for (std::size_t index = 0; index < specs.size(); ++index) {
    const Shape& shape = specs[index].shape;
    if (shape.rank() == 0 || shape[0] < 1) {
      call.reject(fmt::format("tensor {} has the shape {}, with no rows", index, to_string(shape)));
    }
    if (shape[0] != specs.front().shape[0]) {
      call.reject(fmt::format("tensor {} has {} rows, but tensor 0 has {}", index, shape[0],
                              specs.front().shape[0]));
    }
  }
}

Layout first_rows(const Tensor& tensor, std::int64_t rows) {
  Layout layout = tensor.layout();
  layout.shape[0] = rows;
  return layout;
}

// Whether a handle beside the queue's own refers to the tensor's memory.
bool is_held(const Tensor& tensor) {
  return !runtime::is_sole_owner(TensorAccess::storage(tensor));
}

}  // namespace

std::span<std::byte> HostBatch::bytes_of(std::size_t index, DType dtype) const {
  if (index >= buffers_.size()) {
    throw InvalidArgument(fmt::format("HostBatch::values: there is no tensor {} in a batch of {}",
                                      index, buffers_.size()));
  }
  if (buffers_[index].dtype != dtype) {
    throw InvalidArgument(fmt::format("HostBatch::values: tensor {} holds {}, not {}", index,
                                      to_string(buffers_[index].dtype), to_string(dtype)));
  }
  return buffers_[index].bytes;
}

// Each slot belongs to one thread at a time, and goes round: free, filled and uploaded by the
// producer, ready, lent by `next`, and free again. The host only passes slots on. Two events for
// each order the work on the device, which may be several steps behind.
class InputQueue::State {
 public:
  State(Device device, const std::vector<InputSpec>& specs, Producer producer, SourceLine where)
      : device_(std::move(device)),
        gaps_(&device_.impl().attachments().get<runtime::OpenGaps>()),
        producer_(std::move(producer)),
        where_(where) {
    for (Slot& slot : slots_) {
      allocate(slot, specs);
      free_.push_back(&slot);
    }
    ready_.reserve(kSlotCount);
    batch_.reserve(specs.size());
    thread_ = std::jthread([this](const std::stop_token& stop) { produce(stop); });
  }

  ~State() {
    thread_.request_stop();
    thread_.join();
    try {
      // The tensors go back in the compute stream's order, and uploads may still be under way.
      compute().wait_for(uploads());
    } catch (const std::exception& error) {
      VLOG(kLogAllocations) << "while closing an input queue: " << error.what();
    }
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  State(State&&) = delete;
  State& operator=(State&&) = delete;

  [[nodiscard]] bool is_inherited() const { return maker_.is_inherited(); }

  bool wait_for_next(std::chrono::milliseconds limit) {
    begin_waiting();
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, limit, [this] { return has_answer(); });
  }

  std::span<const Tensor> next() {
    begin_waiting();
    is_waiting_ = false;
    Slot* const slot = await_ready();
    if (slot == nullptr) return {};
    slot->loan = Loan::fresh;
    compute().wait_for(*slot->uploaded);
    gaps_->end_input_wait(compute());
    for (const Tensor& tensor : slot->tensors) {
      batch_.push_back(
          TensorAccess::make(TensorAccess::storage(tensor), first_rows(tensor, slot->rows)));
    }
    return batch_;
  }

 private:
  enum class Loan : std::uint8_t { none, fresh, overdue };

  struct Slot {
    std::vector<Reservation> pinned;
    HostBatch host;
    std::vector<Tensor> tensors;
    /// On the copy stream: the tensors are filled, and the pinned memory may be written again.
    std::unique_ptr<backend::Event> uploaded;
    /// On the compute stream: no work uses the tensors any more.
    std::unique_ptr<backend::Event> released;
    std::int64_t rows = 0;
    Loan loan = Loan::none;
  };

  [[nodiscard]] backend::Stream& compute() const { return *device_.compute_stream().impl(); }
  [[nodiscard]] backend::Stream& uploads() const { return *device_.copy_stream().impl(); }

  void allocate(Slot& slot, const std::vector<InputSpec>& specs) {
    for (const InputSpec& spec : specs) {
      slot.tensors.push_back(device_.empty(spec.shape, {.dtype = spec.dtype, .tag = kTag}, where_));
      slot.pinned.push_back(
          device_.reserve(slot.tensors.back().layout().extent_bytes(),
                          {.space = Space::pinned, .tag = kTag, .stream = &device_.copy_stream()}));
      slot.host.buffers_.push_back({.bytes = slot.pinned.back().bytes(), .dtype = spec.dtype});
    }
    // Earlier work on each stream may still be using the memory that was reserved for it.
    slot.uploaded = uploads().make_event(backend::EventUse::ordering);
    slot.uploaded->record(uploads());
    slot.released = compute().make_event(backend::EventUse::ordering);
    slot.released->record(compute());
  }

  void begin_waiting() {
    if (is_waiting_) return;
    batch_.clear();
    take_back();
    gaps_->begin_input_wait(compute());
    is_waiting_ = true;
  }

  // Needs the mutex.
  [[nodiscard]] bool has_answer() const { return !ready_.empty() || ended_; }

  // Frees the lent slots. One that is held gets one batch of grace, since the history of a loss
  // often holds its inputs until the next loss replaces it.
  void take_back() {
    for (Slot& slot : slots_) {
      if (slot.loan == Loan::none) continue;
      if (slot.loan == Loan::fresh && std::ranges::any_of(slot.tensors, is_held)) {
        slot.loan = Loan::overdue;
        continue;
      }
      for (Tensor& tensor : slot.tensors) {
        if (is_held(tensor)) {
          tensor = device_.empty(tensor.shape(), {.dtype = tensor.dtype(), .tag = kTag}, where_);
        } else {
          TensorAccess::storage(tensor)->recycle();
        }
      }
      slot.released->record(compute());
      slot.loan = Loan::none;
      pass(slot, free_);
    }
  }

  void pass(Slot& slot, std::vector<Slot*>& queue) {
    {
      const std::scoped_lock lock(mutex_);
      queue.push_back(&slot);
    }
    changed_.notify_all();
  }

  static Slot* pop(std::vector<Slot*>& queue) {
    Slot* const slot = queue.front();
    queue.erase(queue.begin());
    return slot;
  }

  // Null after the last batch.
  Slot* await_ready() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return has_answer(); });
    if (!ready_.empty()) return pop(ready_);
    if (failure_) std::rethrow_exception(failure_);
    return nullptr;
  }

  // Null once the queue is being destroyed.
  Slot* await_free(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [this] { return !free_.empty(); });
    return stop.stop_requested() ? nullptr : pop(free_);
  }

  void produce(const std::stop_token& stop) {
    std::exception_ptr failure;
    try {
      while (Slot* const slot = await_free(stop)) {
        slot->uploaded->wait();
        if (stop.stop_requested() || !fill(*slot)) break;
        upload(*slot);
        pass(*slot, ready_);
      }
    } catch (...) {
      failure = std::current_exception();
    }
    {
      const std::scoped_lock lock(mutex_);
      ended_ = true;
      failure_ = std::move(failure);
    }
    changed_.notify_all();
  }

  // False at the end of the data.
  bool fill(Slot& slot) {
    slot.rows = producer_(slot.host);
    const std::int64_t full = slot.tensors.front().shape()[0];
    if (slot.rows < 0 || slot.rows > full) {
      throw InvalidArgument(fmt::format(
          "InputQueue ({}): the producer returned {} rows, and a batch has from 0 to {}",
          to_string(where_), slot.rows, full));
    }
    return slot.rows > 0;
  }

  void upload(Slot& slot) {
    uploads().wait_for(*slot.released);
    for (std::size_t index = 0; index < slot.tensors.size(); ++index) {
      const Tensor& tensor = slot.tensors[index];
      uploads().copy(TensorAccess::address(tensor), slot.pinned[index].data(),
                     first_rows(tensor, slot.rows).extent_bytes());
    }
    slot.uploaded->record(uploads());
  }

  ProcessMark maker_;
  Device device_;
  runtime::OpenGaps* gaps_;
  Producer producer_;
  SourceLine where_;
  std::array<Slot, kSlotCount> slots_;
  std::vector<Tensor> batch_;
  bool is_waiting_ = false;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Slot*> free_;
  std::vector<Slot*> ready_;
  bool ended_ = false;
  std::exception_ptr failure_;

  std::jthread thread_;
};

InputQueue::InputQueue(const Device& device, const std::vector<InputSpec>& tensors,
                       Producer producer, SourceLine where) {
  runtime::refuse_while_recording("making an input queue", where);
  const runtime::Call call("InputQueue", device, where);
  check_specs(call, tensors);
  if (!producer) call.reject("the producer is an empty function");
  state_ = std::make_unique<State>(device, tensors, std::move(producer), where);
}

InputQueue::~InputQueue() {
  // A forked child has no thread to stop, and would wait for it.
  if (state_ && state_->is_inherited()) std::ignore = state_.release();
}

InputQueue::InputQueue(InputQueue&&) noexcept = default;

InputQueue& InputQueue::operator=(InputQueue&& other) noexcept {
  InputQueue(std::move(other)).state_.swap(state_);
  return *this;
}

std::span<const Tensor> InputQueue::next(SourceLine where) {
  return checked_state(where).next();
}

bool InputQueue::wait_for_next(std::chrono::milliseconds limit, SourceLine where) {
  return checked_state(where).wait_for_next(limit);
}

InputQueue::State& InputQueue::checked_state(SourceLine where) const {
  runtime::refuse_while_recording("InputQueue::next", where);
  if (!state_) throw InvalidState("this InputQueue was moved from");
  if (state_->is_inherited()) {
    throw InvalidState("this InputQueue was made before a fork, and its thread stayed behind");
  }
  return *state_;
}

}  // namespace reprise
