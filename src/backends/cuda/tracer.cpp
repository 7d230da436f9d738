#include "backends/cuda/tracer.h"

#include <cxxabi.h>
#include <fmt/format.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

#include "backends/cuda/captured_nodes.h"
#include "backends/cuda/check.h"
#include "backends/cuda/clock.h"
#include "backends/cuda/cupti_library.h"
#include "backends/cuda/native.h"
#include "backends/cuda/owned.h"
#include "backends/cuda/process_end.h"
#include "backends/cuda/relaxed_capture.h"
#include "memory/teardown.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

constexpr std::array kKinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                            CUPTI_ACTIVITY_KIND_MEMSET};
constexpr std::size_t kBufferBytes = std::size_t{1} << 20U;

// A record's id has the executable graph in its upper half, and in its lower half the number that
// the node had when it was captured. CUPTI does not promise that, so the runtime checks it.
std::uint32_t number_within_graph(std::uint64_t node_id) {
  return static_cast<std::uint32_t>(node_id);
}

std::string demangled(const char* name) {
  // Any other name, such as "f", would be read as a type.
  if (!std::string_view(name).starts_with("_Z")) return name;
  const Owned<char*, std::free> text(abi::__cxa_demangle(name, nullptr, nullptr, nullptr));
  return text ? text.get() : name;
}

// Where records arrive, on a thread of CUPTI's choice. Those of untraced calls are dropped.
class Inbox {
 public:
  // CUPTI's buffer callbacks take no argument of ours, and may come while the process ends.
  static Inbox& instance() {
    static Inbox& inbox = *new Inbox;  // NOLINT(*-avoid-non-const-global-variables)
    return inbox;
  }

  void expect(std::uint32_t correlation, std::uint64_t ticket) {
    const std::scoped_lock lock(mutex_);
    tickets_[correlation] = ticket;
  }

  void receive(const CUpti_Activity& record) {
    const std::scoped_lock lock(mutex_);
    if (record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = reinterpret_cast<const CUpti_ActivityKernel10&>(record);
      const char* const name = kernel.name != nullptr ? kernel.name : "kernel";
      if (name != kNoteTimeKernel) add(kernel, name);  // A timing mark is no node's work.
    } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      add(reinterpret_cast<const CUpti_ActivityMemcpy6&>(record), "memcpy");
    } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      add(reinterpret_cast<const CUpti_ActivityMemset4&>(record), "memset");
    }
  }

  std::vector<backend::Activity> take() {
    const std::scoped_lock lock(mutex_);
    tickets_.clear();
    return std::exchange(activities_, {});
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    tickets_ = {};
    names_ = {};
    activities_ = {};
  }

 private:
  template <class Record>
  void add(const Record& record, const char* name) {
    const auto ticket = tickets_.find(std::uint32_t{record.correlationId});
    if (ticket == tickets_.end() || record.start == 0 || record.end < record.start) return;
    std::shared_ptr<const std::string>& readable = names_[name];
    if (!readable) readable = std::make_shared<const std::string>(demangled(name));
    backend::Activity activity{.ticket = ticket->second,
                               .name = readable,
                               .start = std::chrono::nanoseconds(std::uint64_t{record.start}),
                               .end = std::chrono::nanoseconds(std::uint64_t{record.end})};
    if (record.graphNodeId != 0) activity.graph_node = number_within_graph(record.graphNodeId);
    activities_.push_back(std::move(activity));
  }

  std::mutex mutex_;
  std::unordered_map<std::uint32_t, std::uint64_t> tickets_;  // By the id of a driver call.
  std::unordered_map<std::string, std::shared_ptr<const std::string>> names_;
  std::vector<backend::Activity> activities_;
};

// The launch that this thread is making, or zero.
std::uint64_t& current_ticket() {
  thread_local std::uint64_t ticket = 0;
  return ticket;
}

void on_driver_call(void* /*user*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/,
                    const void* data) {
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (current_ticket() == 0 || call.callbackSite != CUPTI_API_ENTER) return;
  memory::without_throwing("tracing a call",
                           [&] { Inbox::instance().expect(call.correlationId, current_ticket()); });
}

void lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(kBufferBytes));
  *bytes = kBufferBytes;
  *most_records = 0;
}

void read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                 std::size_t /*bytes*/, std::size_t filled_bytes) {
  const Owned<std::uint8_t*, std::free> owner(buffer);
  memory::without_throwing("reading CUPTI's records", [&] {
    CUpti_Activity* record = nullptr;
    while (cupti().next_record(buffer, filled_bytes, &record) == CUPTI_SUCCESS) {
      Inbox::instance().receive(*record);
    }
  });
}

class CuptiTracer final : public backend::Tracer {
 public:
  CuptiTracer() {
    const RelaxedCapture relaxed;
    std::array<char, CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN + 1> holder{};
    CUpti_SubscriberParams names{.structSize = sizeof(CUpti_SubscriberParams),
                                 .subscriberName = "Reprise",
                                 .oldSubscriberName = holder.data(),
                                 .oldSubscriberSize = holder.size() - 1};
    const CUptiResult status = cupti().subscribe(&subscriber_, on_driver_call, nullptr, &names);
    if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
      throw BackendError(fmt::format("another tool or Profiler holds CUPTI{}",
                                     holder[0] == 0 ? "" : fmt::format(" ({})", holder.data())));
    }
    check(status, "cuptiSubscribe");
    attempt([] {
      check(cupti().register_buffers(lend_buffer, read_buffer), "cuptiActivityRegisterCallbacks");
    });
  }

  // There is no cuptiFinalize: it is not safe while other threads launch work.
  ~CuptiTracer() override {
    if (is_process_ending()) return;
    const RelaxedCapture relaxed;
    (void)cupti().flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    Inbox::instance().clear();
    (void)cupti().unsubscribe(subscriber_);
  }

  CuptiTracer(const CuptiTracer&) = delete;
  CuptiTracer& operator=(const CuptiTracer&) = delete;
  CuptiTracer(CuptiTracer&&) = delete;
  CuptiTracer& operator=(CuptiTracer&&) = delete;

  [[nodiscard]] std::vector<std::uint32_t> capture(backend::Stream& stream,
                                                   const std::function<void()>& enqueue) override {
    const Nodes before = capture_tails(native(stream));
    std::set known(before.begin(), before.end());
    enqueue();
    std::vector<std::uint32_t> added;
    attempt([&] {
      for (auto* const node : new_nodes(capture_tails(native(stream)), known)) {
        std::uint64_t id = 0;
        check(cupti().graph_node_id(node, &id), "cuptiGetGraphNodeId");
        added.push_back(number_within_graph(id));
      }
    });
    return added;
  }

  // CUPTI is on only while the launch is enqueued, so other steps neither pay nor leave records.
  [[nodiscard]] std::uint64_t trace(const std::function<void()>& launch) override {
    const RelaxedCapture may_allocate_buffers;
    const std::uint64_t ticket = ++last_ticket_;
    current_ticket() = ticket;
    const std::unique_ptr<CuptiTracer, Stop> stop(this);
    attempt([this] {
      for (const CUpti_ActivityKind kind : kKinds) {
        check(cupti().enable(kind), "cuptiActivityEnable");
      }
      check(cupti().enable_domain(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API), "cuptiEnableDomain");
    });
    launch();
    return ticket;
  }

  [[nodiscard]] std::vector<backend::Activity> take() override {
    const RelaxedCapture relaxed;
    attempt(
        [] { check(cupti().flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), "cuptiActivityFlushAll"); });
    return Inbox::instance().take();
  }

  [[nodiscard]] std::string failure() override {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 private:
  struct Stop {
    void operator()(CuptiTracer* tracer) const noexcept {
      current_ticket() = 0;
      (void)cupti().enable_domain(0, tracer->subscriber_, CUPTI_CB_DOMAIN_DRIVER_API);
      for (const CUpti_ActivityKind kind : kKinds) (void)cupti().disable(kind);
    }
  };

  void attempt(const std::function<void()>& calls) {
    if (!failure().empty()) return;
    try {
      calls();
    } catch (const BackendError& error) {
      const std::scoped_lock lock(mutex_);
      failure_ = error.what();
    }
  }

  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::atomic<std::uint64_t> last_ticket_ = 0;
  std::mutex mutex_;
  std::string failure_;
};

}  // namespace

std::unique_ptr<backend::Tracer> make_tracer() {
  return std::make_unique<CuptiTracer>();
}

}  // namespace reprise::cuda
