#include "reprise/input_queue.h"

#include <nanobind/ndarray.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "bindings.h"

namespace reprise::python {
namespace {

// Takes batches from a Python iterator, on the queue's thread.
struct Source {
  std::int64_t fill(const HostBatch& batch) {
    const std::scoped_lock lock(reading);
    if (is_closed) return 0;
    thread = std::this_thread::get_id();
    const HeldGil gil;
    try {
      const nb::object arrays = invoke(*next_batch, nb::tuple());
      return arrays.is_none() ? 0 : copy(nb::list(arrays), batch);
    } catch (const std::exception&) {
      // The queue would throw it at every call, and nanobind can raise an error only once.
      failure = std::current_exception();
      return 0;
    }
  }

  /// Starts no further read. Returns whether none is under way, after a wait for one that is.
  [[nodiscard]] bool close() {
    is_closed = true;
    // The garbage collector may have found the queue on its own thread.
    if (thread == std::this_thread::get_id()) return false;
    return std::unique_lock(reading, std::chrono::seconds(1)).owns_lock();
  }

  [[nodiscard]] std::int64_t copy(const nb::list& arrays, const HostBatch& batch) const {
    for (std::size_t index = 0; index < arrays.size(); ++index) {
      const auto array = nb::cast<nb::ndarray<nb::ro, nb::c_contig>>(arrays[index]);
      const std::span<std::byte> room = batch.bytes_of(index, specs[index].dtype);
      const ReleasedGil released;
      if (!room.empty()) std::memcpy(room.data(), array.data(), array.nbytes());
    }
    return static_cast<std::int64_t>(nb::len(nb::handle(arrays[0])));
  }

  SharedObject next_batch;
  std::vector<InputSpec> specs;
  std::atomic<std::thread::id> thread;
  std::atomic<bool> is_closed = false;
  std::timed_mutex reading;
  std::exception_ptr failure;
};

class PythonQueue {
 public:
  PythonQueue(const Device& device, const std::vector<InputSpec>& specs, nb::handle batches) {
    source_->next_batch = share(invoke(nb::module_::import_("reprise._batches").attr("Batches"),
                                       nb::make_tuple(batches, specs)));
    source_->specs = specs;
    const Call call;
    queue_ = std::make_unique<InputQueue>(
        device, specs, [source = source_](const HostBatch& batch) { return source->fill(batch); },
        call);
  }

  // A queue waits for its thread as it ends.
  ~PythonQueue() {
    // That thread sleeps for good if it wants the GIL of an interpreter that is exiting.
    if (Py_IsInitialized() == 0) {
      [[maybe_unused]] const InputQueue* const left_to_the_exit = queue_.release();
    } else if (!source_->close()) {
      // And an iterable may block for ever.
      std::thread([queue = std::move(queue_)] {}).detach();
    }
  }

  PythonQueue(const PythonQueue&) = delete;
  PythonQueue& operator=(const PythonQueue&) = delete;

  nb::typed<nb::tuple, Tensor, nb::ellipsis> next() {
    std::vector<Tensor> tensors = take();
    if (!tensors.empty()) return nb::tuple(nb::cast(std::move(tensors)));
    if (source_->failure) std::rethrow_exception(std::exchange(source_->failure, nullptr));
    throw nb::stop_iteration();
  }

 private:
  std::vector<Tensor> take() {
    const Call call;
    while (true) {
      if (const std::scoped_lock lock(mutex_);
          queue_->wait_for_next(std::chrono::milliseconds(50), call)) {
        const std::span<const Tensor> batch = queue_->next(call);
        return {batch.begin(), batch.end()};
      }
      const HeldGil gil;
      answer_signals();
    }
  }

  std::shared_ptr<Source> source_ = std::make_shared<Source>();
  std::mutex mutex_;  // Python's threads take turns.
  std::unique_ptr<InputQueue> queue_;
};

}  // namespace
}  // namespace reprise::python

REPRISE_DESTROY_WITHOUT_GIL(reprise::python::PythonQueue)

namespace reprise::python {

void bind_input_queue(nb::module_& module) {
  nb::class_<InputSpec>(module, "InputSpec",
                        "One tensor of a full batch. Its first axis counts the rows.")
      .def(
          "__init__",
          [](InputSpec* self, const Shape& shape, DType dtype) {
            new (self) InputSpec{.shape = shape, .dtype = dtype};
          },
          "shape"_a, "dtype"_a = InputSpec().dtype)
      .def_prop_ro("shape", [](const InputSpec& self) { return self.shape; })
      .def_ro("dtype", &InputSpec::dtype);
  nb::class_<PythonQueue>(
      module, "InputQueue",
      "An iterator over batches that a thread of its own makes and uploads while steps run.")
      .def(nb::init<const Device&, const std::vector<InputSpec>&, nb::handle>(), "device"_a,
           "tensors"_a, "batches"_a,
           nb::sig("def __init__(self, device: Device, tensors: "
                   "collections.abc.Sequence[InputSpec], batches: "
                   "collections.abc.Iterable[collections.abc.Sequence[object]]) -> None"),
           R"(Starts to read `batches` at once, up to three ahead.

Each is a tuple or list with a host array for each of `tensors`, and may have fewer rows. What
`batches` raises comes after the batches before it.)")
      .def(
          "__iter__", [](nb::handle self) { return nb::borrow(self); },
          nb::sig("def __iter__(self) -> InputQueue"))
      .def("__next__", &PythonQueue::next);
}

}  // namespace reprise::python
