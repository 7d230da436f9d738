#pragma once

// For a framework that owns all memory and runs some of a step itself, such as a loss between the
// forward and the backward pass. Reprise plans the step as a whole, decides what is saved, and
// hands back stages that the host runs in turn:
//
//   const StagedStep step = plan_in_stages(device, [&](const Host& host) {
//     const Tensor x = track_gradient(host.take(layout));  // Memory 0.
//     const Tensor y = tanh(x);
//     host.give(clone(y));                                 // Memory 1.
//     host.pause({});
//     host.give(pull_back(y, host.take(layout), {x})[0]);  // Memories 2 and 3.
//   });

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "reprise/device.h"
#include "reprise/program.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

namespace runtime {
class HostState;
class StageState;
}  // namespace runtime

/// The framework, as the body of a staged step sees it. Each call of `take` or `give` stands for
/// one of its memories, which are numbered from 0 in the order of these calls.
class Host {
 public:
  REPRISE_INTERNAL explicit Host(runtime::HostState& impl) noexcept : impl_(&impl) {}

  /// A tensor that the host has filled by now. The step may write it in place. Its address will be
  /// `misalignment` bytes past a multiple of 16.
  [[nodiscard]] Tensor take(const Layout& layout, std::size_t misalignment = 0) const;

  /// Has the step leave `tensor`, which has no gaps, in a memory of the host, with the same
  /// strides.
  void give(const Tensor& tensor) const;

  /// Whether `tensor` lies in a memory of the host.
  [[nodiscard]] bool holds(const Tensor& tensor) const;

  /// Ends a part of the step, after which the host does its own work. That may write or free the
  /// memories whose numbers are `changed`, and no others that a later stage lists.
  void pause(const std::vector<std::size_t>& changed) const;

 private:
  runtime::HostState* impl_;
};

/// One launch of a staged step. Calls from several threads take turns.
class Stage {
 public:
  REPRISE_INTERNAL explicit Stage(std::shared_ptr<runtime::StageState> impl) noexcept
      : impl_(std::move(impl)) {}

  /// How many pauses come before it.
  [[nodiscard]] std::size_t part() const;

  /// The numbers of the memories that it uses, the host's own and blocks.
  [[nodiscard]] const std::vector<std::size_t>& memories() const;

  [[nodiscard]] Plan plan() const;

  /// Enqueues it on the compute stream, with an address for each of `memories`. What it writes
  /// overlaps nothing else. Throws `InvalidArgument` before anything runs unless each is aligned:
  /// as `Host::take` was told, to 16 bytes for what is given, and to 256 for a block.
  void run(std::span<void* const> addresses) const;

  [[nodiscard]] REPRISE_INTERNAL runtime::StageState& impl() const { return *impl_; }

 private:
  std::shared_ptr<runtime::StageState> impl_;
};

struct StagedStep {
  /// In order. A part may have several, so that the host gets memory back sooner, or none.
  std::vector<Stage> stages;

  /// The size of each block, which holds the step's own values. Blocks are numbered after the
  /// host's memories. The host makes one before the first stage that lists it, and keeps it as it
  /// is until the last. A stage may overwrite it, so to run the later stages twice, give them a
  /// copy.
  std::vector<std::size_t> block_bytes;
};

struct StageOptions {
  /// Also ends a stage where the host could then free much memory. A host that keeps its blocks
  /// from step to step gains nothing by that.
  bool frees_early = true;
};

/// Runs `body` once, and plans the step. Nothing runs on the device but what tunes kernels or
/// evaluates constants. The step cannot have collectives, kept tensors or a memory budget.
[[nodiscard]] StagedStep plan_in_stages(const Device& device,
                                        const std::function<void(const Host&)>& body,
                                        const ProgramOptions& options = {},
                                        const StageOptions& staging = {});

}  // namespace reprise
