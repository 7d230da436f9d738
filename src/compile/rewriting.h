#pragma once

// How the passes that know concrete ops reach a step, without the runtime knowing any.

#include <cstddef>
#include <vector>

#include "graph/ir/graph.h"
#include "reprise/program.h"
#include "tensor/node.h"

namespace reprise::runtime {

struct RecordedStep;

/// What passes may know beside the graph.
class Rewriting {
 public:
  /// `device` outlives it.
  Rewriting(const Device& device, ProgramOptions options, const RecordedStep& step);

  [[nodiscard]] const Device& device() const { return *device_; }
  [[nodiscard]] const ProgramOptions& options() const { return options_; }

  [[nodiscard]] bool runs(Pass pass) const { return !options_.without.contains(pass); }
  void switch_off(Pass pass) { options_.without.insert(pass); }

  /// Whether every result must keep the bits that eager work gives it.
  [[nodiscard]] bool keeps_bits() const;

  [[nodiscard]] bool is_aligned(const graph::Operand& operand) const;
  [[nodiscard]] Signature signature_of(const graph::Node& node) const;

 private:
  const Device* device_;
  ProgramOptions options_;
  /// Of each recorded buffer. Temporaries and outputs are always aligned.
  std::vector<std::size_t> misalignments_;
};

}  // namespace reprise::runtime
