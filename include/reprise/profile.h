#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/scope.h"
#include "reprise/stream.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// Nodes that overlap stretch each other's times, so a step is timed in two ways.
enum class View : std::uint8_t {
  alone,   ///< One node at a time, in program order: what each op costs.
  as_run,  ///< With the plan's overlap, as untimed steps run: where a step's time goes.
};

/// "alone" or "as run".
[[nodiscard]] std::string_view to_string(View view) noexcept;

/// The readings of a node or a step in one view. All zero if there were none.
struct Timing {
  std::size_t calls = 0;  ///< How often it was timed.
  Microseconds median{};
  Microseconds p95{};
  Microseconds spread{};  ///< From the first quartile to the third.
};

struct Timings {
  Timing alone;
  Timing as_run;

  [[nodiscard]] const Timing& in(View view) const noexcept {
    return view == View::alone ? alone : as_run;
  }
};

/// A part of the typical step, from that step's start. The typical step is one real step: of those
/// timed as run, or else of those timed alone, the one whose length is the median.
struct Interval {
  Microseconds start{};
  Microseconds end{};
};

/// An op as the program issued it, before a pass fused it into another's node.
struct FusedOp {
  std::string name;
  std::string op;
  std::string source;
};

/// A kernel, copy or fill that a node put on the GPU, as CUPTI saw it with the nodes alone.
struct KernelProfile {
  std::string name;
  Microseconds median{};
};

struct NodeProfile {
  std::string name;  ///< Unique within its profile.
  std::string op;
  Phase phase = Phase::forward;
  std::string source;          ///< As "train.cpp:41".
  std::vector<FusedOp> fused;  ///< The other ops that this node absorbed.
  /// For a backward node, the index of the node that holds its forward op, if the step has one.
  std::optional<std::size_t> forward;
  std::vector<std::string> reads;   ///< Each as "bfloat16[128, 784]".
  std::vector<std::string> writes;  ///< Likewise.
  /// Empty, unless it runs a fallback that is known to be slow. Then this is the reason.
  std::string slow_path;

  int segment = 0;  ///< Segments run one after another, each as a launch of its own.
  int lane = 0;     ///< The nodes of one lane never overlap.
  /// The indices of the earlier nodes of its segment that it waits for.
  std::vector<std::size_t> predecessors;

  bool communicates = false;  ///< Whether it is a collective, whose time includes waits for ranks.
  double flops = 0;
  double bytes = 0;
  /// The key in `Ceilings::flops_per_second` of the arithmetic that it does.
  std::string arithmetic;

  /// On a GPU a reading runs from the end of the node's last predecessor to its own end, so it
  /// includes `Profile::launch_gap`.
  Timings time;
  Interval typical;

  /// With `ProfilerOptions::kernels`: what it launched, and the time from the start of the first to
  /// the end of the last.
  std::vector<KernelProfile> kernels;
  Timing kernel_time;
};

/// The most that the device was measured to do. Zero, or absent, where that is unknown.
struct Ceilings {
  double bytes_per_second = 0;  ///< Read plus written, of more memory than its caches hold.
  /// By arithmetic: "float32", "tf32", "bfloat16" or "float16".
  std::map<std::string, double> flops_per_second;
};

/// A temporary of the step, and its place in the arena.
struct BufferProfile {
  std::string name;
  std::size_t bytes = 0;
  std::size_t offset_bytes = 0;
  std::size_t first_node = 0;  ///< The index of the node that makes it.
  std::size_t last_node = 0;   ///< The index of the last that uses it.
};

struct MemoryProfile {
  std::size_t arena_bytes = 0;
  /// Of what the step uses that outlives it: weights, optimizer state, inputs and outputs.
  std::size_t external_bytes = 0;
  std::vector<BufferProfile> temporaries;
};

/// One process of a job. Its last three times are parts of its typical step.
struct RankProfile {
  std::string host;
  std::string device;
  Microseconds step{};           ///< The median.
  Microseconds input_wait{};     ///< The median.
  Microseconds work{};           ///< In which a node other than a collective runs.
  Microseconds communication{};  ///< In which a collective runs.
  Microseconds exposed{};        ///< In which only a collective runs.
};

enum class ReportFormat : std::uint8_t {
  table,  ///< For a terminal: rows, then what decides the step and where its memory goes.
  csv,    ///< The rows alone.
  json,   ///< What the table says, as data. The profile itself is `Profile::json`.
  html,   ///< One interactive page that works offline.
  trace,  ///< The typical step as Chrome trace JSON, for Perfetto.
  dot,    ///< The nodes and their dependences, for Graphviz.
};

/// What each row of a report stands for.
enum class GroupBy : std::uint8_t { node, op, scope, phase };

/// A format ignores the options that are not for it.
struct ReportOptions {
  ReportFormat format = ReportFormat::table;
  /// For table, csv and json.
  GroupBy by = GroupBy::node;
  /// For table, csv and json: only this many rows, those with the largest savings.
  std::optional<std::size_t> top;
  /// For table, csv, json and dot. By default alone, unless no step was timed so.
  std::optional<View> view;
  /// For table: the terminal's width. By default nothing is shortened or left out to fit.
  std::optional<std::size_t> columns;
};

/// The times of one plan's nodes, as plain data.
struct Profile {
  std::string device;       ///< As "cuda:0".
  std::string device_name;  ///< The hardware's own name.
  std::string inputs;       ///< The dtypes and shapes that the plan is for.
  std::size_t steps = 0;    ///< How many steps were timed.
  Timings step;             ///< From the start of the first node to the end of the last.
  /// From the end of the step before to the start of a timed one, on the device.
  Timing between_steps;
  /// The part of that in which the device stood waiting for a batch of an `InputQueue`.
  Timing input_wait;
  /// The part of each reading that is launch and not work, measured on kernels of known length.
  Microseconds launch_gap{};
  /// Whether each `NodeProfile::typical` starts at a measured time. Otherwise a node is taken to
  /// start when the last thing that it waits for ends.
  bool starts_measured = false;
  Ceilings ceilings;
  MemoryProfile memory;
  std::vector<NodeProfile> nodes;  ///< In program order.
  /// From `Communicator::merge`: every rank of the job, and the one that all else here is of.
  std::vector<RankProfile> ranks;
  std::size_t rank = 0;
  /// What a reader should know about how it was taken, such as why it has no kernels.
  std::vector<std::string> notes;

  /// Reads what `save` wrote. Throws `FileError` with the cause.
  [[nodiscard]] static Profile load(const std::filesystem::path& path);

  /// Throws `InvalidArgument` if an edit has left an index or a figure out of its range.
  [[nodiscard]] std::string render(const ReportOptions& options = {}) const;

  /// Short for `render({.view = view})`.
  [[nodiscard]] std::string table(std::optional<View> view = std::nullopt) const;

  /// Both views in the "reprise-profile" format, version 1.
  [[nodiscard]] std::string json() const;

  /// Writes `json` to `path`. Throws `FileError`, and then leaves an existing file as it was.
  void save(const std::filesystem::path& path) const;
};

}  // namespace reprise
