#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "device/attachments.h"
#include "device/recording_mark.h"
#include "graph/ir/graph.h"
#include "record/nesting.h"
#include "record/recorded_constants.h"
#include "tensor/history.h"
#include "tensor/op.h"
#include "tensor/recorded_writes.h"
#include "tensor/storage.h"

namespace reprise::runtime {

/// What a plan may assume about one input.
struct InputSpec {
  enum class Tracking : std::uint8_t {
    none,
    leaf,
    history,  ///< It lies outside the step, so gradients cannot pass the input.
  };

  Layout layout;
  std::size_t misalignment = 0;  ///< Its address modulo `kOperandAlignment`.
  Tracking tracking = Tracking::none;
  /// Only for the checks that are made while recording, so inputs that differ in it share a plan.
  std::shared_ptr<const GradientNote> note;

  [[nodiscard]] static InputSpec of(const Tensor& input);

  friend bool operator==(const InputSpec& a, const InputSpec& b) {
    return a.layout == b.layout && a.misalignment == b.misalignment && a.tracking == b.tracking;
  }
};

/// An input or output: an external buffer whose address is given at each step.
struct IoSlot {
  graph::BufferId buffer = 0;
  Layout layout;
  std::size_t misalignment = 0;
  Label label;
  /// An output that had a history has a barrier: gradients cannot follow it back into the step.
  Overwrites writes;
  std::shared_ptr<const GradientNote> note;
};

/// An output that was passed to `keep`.
struct Kept {
  std::shared_ptr<const std::string> name;
  /// The program inside the step whose body kept it, or null for the step's own.
  std::shared_ptr<ProgramLink> inner;
};

/// Memory that the body used directly, such as a weight. Tensors that overlap form one buffer, so
/// that their uses are ordered even if a host wrapped the same pointer twice.
struct FixedBuffer {
  graph::BufferId buffer = 0;
  std::span<std::byte> memory;
  std::vector<std::shared_ptr<Storage>> storages;
  std::vector<Overwrites> writes;  ///< For each storage.
  bool borrowed_by_body = false;   ///< So each run of the body makes its storages anew.
};

/// The external buffers of a step: all that ties its graph to the world outside.
struct Boundary {
  std::vector<IoSlot> inputs;
  /// The body's results, then one output for each of `kept`.
  std::vector<IoSlot> outputs;
  std::vector<Kept> kept;
  std::vector<FixedBuffer> fixed;  ///< In order of address.
  /// Each is called before every run, and throws if the step no longer does what its body meant.
  std::vector<std::function<void()>> preconditions;

  [[nodiscard]] std::size_t result_count() const { return outputs.size() - kept.size(); }
};

/// Counts the changes of something that a body has read.
struct ChangeCount {
  std::shared_ptr<const std::atomic<std::uint64_t>> count;
  std::uint64_t when_read = 0;
  std::uint64_t at_end = 0;  ///< The body may have changed it itself.
};

struct RecordedStep {
  graph::Graph graph;
  Boundary boundary;
  std::vector<BodyCall> bodies;
  std::vector<ChangeCount> counts;
};

/// While it lives, the ops that this thread issues join its graph instead of running.
class Recording {
 public:
  explicit Recording(Device device);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  Recording(Recording&&) = delete;
  Recording& operator=(Recording&&) = delete;

  /// This thread's recording, or null.
  [[nodiscard]] static Recording* current();

  /// Throws `InvalidArgument` unless the step is recorded on `device`.
  void check_device(const Device& device) const;

  [[nodiscard]] Tensor add_input(const InputSpec& spec);
  [[nodiscard]] Tensor add_temporary(const Layout& layout, Label label);
  void add_node(std::shared_ptr<const Op> op, Label label, std::span<const Tensor> reads,
                std::span<const Tensor> writes);
  void note_borrowed(std::shared_ptr<Storage> storage);
  /// Has the body run again at the first call after `count` has changed.
  void depend_on(std::shared_ptr<const std::atomic<std::uint64_t>> count);

  /// Runs the body of a program, the step's own or one inside it, and returns its results.
  [[nodiscard]] std::vector<Tensor> run_body(const Program::Body& body,
                                             std::span<const Tensor> inputs,
                                             const ProgramOptions& options,
                                             std::shared_ptr<ProgramLink> program);
  void keep(std::string_view name, const Tensor& tensor, SourceLine where);
  /// What the latest call of `program` inside the step kept under `name`, or else undefined.
  [[nodiscard]] Tensor kept(const ProgramLink& program, std::string_view name) const;
  void add_precondition(std::function<void()> check) {
    boundary_.preconditions.push_back(std::move(check));
  }

  /// A number that is greater for memory from outside the step that it first used later. There is
  /// none for memory that it has not used.
  [[nodiscard]] std::optional<graph::BufferId> first_use(const Tensor& tensor) const;

  /// State that lasts for this recording, such as its count of random draws.
  [[nodiscard]] Attachments& attachments() { return attachments_; }

  /// What has been recorded so far, for a caller that does not `finish`.
  [[nodiscard]] graph::Graph& graph() { return graph_; }
  [[nodiscard]] graph::Operand operand_of(const Tensor& tensor);

  /// Makes the value that `tensor` has now one of the step's results, and returns its buffer.
  graph::BufferId add_result(const Tensor& tensor);

  /// Ends the step with `results`. Nothing may be added afterwards.
  [[nodiscard]] RecordedStep finish(std::span<const Tensor> results);

 private:
  struct KeptValue {
    Kept kept;
    std::size_t call = 0;
    Tensor tensor;
  };

  graph::BufferId add_external(std::shared_ptr<Storage> storage);
  graph::BufferId add_cached_constant(const std::shared_ptr<Storage>& storage);
  [[nodiscard]] IoSlot make_output(const Tensor& tensor);
  [[nodiscard]] Tensor snapshot(const Tensor& tensor, const Label& label);
  void separate_results(std::span<Tensor> results, graph::BufferId first_own);
  void merge_fixed_buffers();

  RecordingMark mark_;
  Device device_;
  Attachments attachments_;
  graph::Graph graph_;
  Boundary boundary_;
  std::vector<BodyCall> calls_;
  std::size_t current_call_ = 0;
  std::vector<ChangeCount> counts_;
  std::vector<KeptValue> kept_;
  // Temporaries know their buffers and are not held, so each storage goes with its last tensor.
  std::shared_ptr<RecordedConstants> identity_ = std::make_shared<RecordedConstants>();
  std::map<graph::BufferId, std::shared_ptr<Storage>> externals_;
  std::unordered_map<const Storage*, graph::BufferId> external_ids_;
  RecordedWrites writes_;
  std::unordered_map<std::shared_ptr<Storage>, graph::BufferId> cached_constants_;
  std::unordered_set<std::shared_ptr<Storage>> borrowed_;
};

}  // namespace reprise::runtime
