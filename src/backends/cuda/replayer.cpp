#include "backends/cuda/replayer.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "backends/cuda/captured_nodes.h"
#include "backends/cuda/check.h"
#include "backends/cuda/graph_fills.h"
#include "backends/cuda/native.h"
#include "backends/cuda/owned.h"
#include "backends/cuda/relaxed_capture.h"
#include "backends/cuda/spin.h"

namespace reprise::cuda {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using ExecutableGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

void append(Nodes& nodes, const Nodes& more) {
  nodes.insert(nodes.end(), more.begin(), more.end());
}

// One stream can capture any DAG, library calls included, if it is told before each piece of work
// which nodes that work follows.
class Capture {
 public:
  explicit Capture(cudaStream_t stream) : stream_(stream) {
    // Thread-local mode leaves the host's other threads free to allocate and to wait.
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal),
          "cudaStreamBeginCapture");
  }

  // An abandoned capture is ended, so that the stream and this thread can be used again.
  ~Capture() {
    if (stream_ == nullptr) return;
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) {
      const Graph abandoned(graph);
    } else {
      (void)cudaGetLastError();
    }
  }

  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  Capture(Capture&&) = delete;
  Capture& operator=(Capture&&) = delete;

  // Returns the nodes that later work must follow: `after` itself, if `work` enqueued nothing.
  template <class Work>
  Nodes add(Nodes after, const Work& work) {
    std::ranges::sort(after);
    after.erase(std::ranges::unique(after).begin(), after.end());
    check(cudaStreamUpdateCaptureDependencies(stream_, after.data(), nullptr, after.size(),
                                              cudaStreamSetCaptureDependencies),
          "cudaStreamUpdateCaptureDependencies");
    work();
    return capture_tails(stream_);
  }

  // Without the external flag, a captured event only orders the capture and is never recorded.
  Nodes add_event(Nodes after, const backend::Event& event) {
    return add(std::move(after), [&] {
      check(cudaEventRecordWithFlags(native(event), stream_, cudaEventRecordExternal),
            "cudaEventRecordWithFlags");
    });
  }

  Graph finish() {
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(std::exchange(stream_, nullptr), &graph), "cudaStreamEndCapture");
    return Graph(graph);
  }

 private:
  cudaStream_t stream_;
};

cudaGraphNodeType type_of(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type), "cudaGraphNodeGetType");
  return type;
}

// What can be done to the nodes of `task` only once their capture has ended.
void adjust(const Graph& graph, const backend::Task& task, const Nodes& nodes, bool may_replace) {
  cudaKernelNodeAttrValue urgent{};
  check(cudaDeviceGetStreamPriorityRange(nullptr, &urgent.priority),
        "cudaDeviceGetStreamPriorityRange");
  for (cudaGraphNode_t node : nodes) {
    if (may_replace && !task.is_traced && type_of(node) == cudaGraphNodeTypeMemset) {
      node = as_kernel_if_small_fill(graph.get(), node);
    }
    if (task.is_urgent && type_of(node) == cudaGraphNodeTypeKernel) {
      check(cudaGraphKernelNodeSetAttribute(node, cudaKernelNodeAttributePriority, &urgent),
            "cudaGraphKernelNodeSetAttribute");
    }
  }
}

class GraphReplay final : public backend::Replay {
 public:
  /// Without priorities, all its kernels have that of the stream that it is launched on.
  GraphReplay(const Graph& graph, bool has_priorities) {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get(),
                               has_priorities ? cudaGraphInstantiateFlagUseNodePriority : 0),
          "cudaGraphInstantiate");
    executable_.reset(executable);
  }

  void launch(backend::Stream& stream) override {
    const DeviceScope scope(stream.device());
    const RelaxedCapture may_upload;
    check(cudaGraphLaunch(executable_.get(), native(stream)), "cudaGraphLaunch");
  }

 private:
  ExecutableGraph executable_;
};

class GraphReplayer final : public backend::Replayer {
 public:
  explicit GraphReplayer(std::shared_ptr<backend::Stream> stream) : stream_(std::move(stream)) {}

  [[nodiscard]] std::unique_ptr<backend::Replay> build(std::vector<backend::Task> tasks,
                                                       backend::Event* start) override {
    const std::scoped_lock lock(stream_->launch_mutex());
    const DeviceScope scope(stream_->device());
    Capture capture(native(*stream_));
    const Nodes roots = start == nullptr ? Nodes{} : capture.add_event({}, *start);
    std::vector<Nodes> tails;
    // Work may also wait for that of other tasks by itself, as NCCL's does.
    std::set<cudaGraphNode_t> known;
    std::vector<Nodes> added;
    // Events that hang unordered off the work are recorded late and read erratically, so each lane
    // chains its own.
    std::map<std::uint32_t, Nodes> last_events;
    for (const backend::Task& task : tasks) {
      Nodes after = task.predecessors.empty() ? roots : Nodes{};
      for (const std::uint32_t predecessor : task.predecessors) append(after, tails[predecessor]);
      tails.push_back(capture.add(std::move(after), [&] { task.enqueue(*stream_); }));
      added.push_back(new_nodes(tails.back(), known));
      if (task.end != nullptr) {
        Nodes& last_event = last_events[task.lane];
        append(last_event, tails.back());
        last_event = capture.add_event(last_event, *task.end);
      }
    }
    const Graph graph = capture.finish();
    const RelaxedCapture relaxed;
    // No node can be taken out of a graph that allocates or frees.
    const bool may_replace = std::ranges::none_of(known, [](cudaGraphNode_t node) {
      return type_of(node) == cudaGraphNodeTypeMemAlloc ||
             type_of(node) == cudaGraphNodeTypeMemFree;
    });
    for (std::size_t index = 0; index < tasks.size(); ++index) {
      adjust(graph, tasks[index], added[index], may_replace);
    }
    return std::make_unique<GraphReplay>(graph,
                                         std::ranges::any_of(tasks, &backend::Task::is_urgent));
  }

  [[nodiscard]] Microseconds launch_gap() override {
    const std::scoped_lock lock(stream_->launch_mutex());
    if (!launch_gap_) launch_gap_ = measure_launch_gap();
    return *launch_gap_;
  }

 private:
  // The median reading in a timed chain of kernels of known length, less that length. Empty kernels
  // would not do: they finish faster than their events can be recorded.
  Microseconds measure_launch_gap() {
    constexpr std::uint32_t kLength = 64;
    static constexpr std::chrono::microseconds kKernelTime{10};
    std::vector<std::unique_ptr<backend::Event>> ends;
    std::vector<backend::Task> chain(kLength);
    for (std::uint32_t index = 0; index < kLength; ++index) {
      chain[index].enqueue = [](backend::Stream& stream) { spin(native(stream), kKernelTime); };
      if (index > 0) chain[index].predecessors = {index - 1};
      chain[index].end = ends.emplace_back(stream_->make_event(backend::EventUse::timing)).get();
    }
    const std::unique_ptr<backend::Replay> replay = build(std::move(chain), nullptr);
    replay->launch(*stream_);  // The first launch also uploads the graph.
    replay->launch(*stream_);
    stream_->wait();

    std::vector<Microseconds> readings;
    for (std::uint32_t index = 1; index < kLength; ++index) {
      readings.push_back(ends[index]->since(*ends[index - 1]));
    }
    std::ranges::sort(readings);
    return std::max(Microseconds::zero(), readings[readings.size() / 2] - kKernelTime);
  }

  std::shared_ptr<backend::Stream> stream_;
  std::optional<Microseconds> launch_gap_;
};

}  // namespace

std::unique_ptr<backend::Replayer> make_replayer(std::shared_ptr<backend::Stream> capture_stream) {
  return std::make_unique<GraphReplayer>(std::move(capture_stream));
}

}  // namespace reprise::cuda
