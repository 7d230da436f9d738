#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compile/planning.h"
#include "compile/rendezvous.h"
#include "graph/plan/plan.h"
#include "record/recording.h"
#include "reprise/program.h"

namespace reprise::runtime {

/// A buffer that has a `carried_cast`.
struct CarriedBuffer {
  graph::BufferId buffer = 0;
  std::shared_ptr<NarrowCopy> copy;
  const Storage* weight = nullptr;  ///< One of the step's fixed buffers.
};

/// A verified plan with a kernel for each node. It lacks only addresses, and never changes.
struct PreparedStep {
  std::vector<InputSpec> specs;  ///< The inputs that it is for.
  std::shared_ptr<const graph::Plan> plan;
  std::vector<Kernel> kernels;
  Boundary boundary;
  std::vector<bool> written;  ///< For each buffer, whether a node writes it.
  bool launches_early = false;
  Rendezvous rendezvous;
  std::vector<CarriedBuffer> carried;
  std::shared_ptr<const PreparedStep> casts;  ///< Fills those, if there are any.
};

/// Runs the `body` of `program` on inputs of such `specs`. Nothing runs on the device.
[[nodiscard]] RecordedStep record_step(const Device& device, const Program::Body& body,
                                       std::span<const InputSpec> specs,
                                       const ProgramOptions& options,
                                       std::shared_ptr<ProgramLink> program);

/// Verifies a plan. The step has neither `specs` nor a `rendezvous` yet.
[[nodiscard]] PreparedStep verified_step(PlannedGraph planned, Boundary boundary,
                                         const Rewriting& rewriting, Dump& dump);

/// Rewrites the graph, picks kernels, plans and verifies. No tensor changes.
[[nodiscard]] PreparedStep prepare_step(const Device& device, RecordedStep recorded,
                                        std::span<const InputSpec> specs,
                                        const ProgramOptions& options);

/// As "float32[128, 784], int32[128]".
[[nodiscard]] std::string describe_inputs(const PreparedStep& step);

}  // namespace reprise::runtime
