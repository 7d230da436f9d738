#pragma once

#include <cstddef>
#include <unordered_set>
#include <vector>

#include "graph/ir/target.h"
#include "graph/ir/value_graph.h"
#include "reprise/program.h"
#include "tensor/node.h"

namespace reprise::runtime {

struct RecordedStep;

/// What passes may know beside the graph.
class Rewriting {
 public:
  /// `device` outlives it. The passes that $REPRISE_WITHOUT names are switched off too.
  Rewriting(const Device& device, ProgramOptions options, const RecordedStep& step);

  [[nodiscard]] const Device& device() const { return *device_; }
  [[nodiscard]] const graph::Target& target() const;
  [[nodiscard]] const ProgramOptions& options() const { return options_; }

  [[nodiscard]] bool runs(Pass pass) const { return !options_.without.contains(pass); }
  void switch_off(Pass pass) { options_.without.insert(pass); }

  /// Whether every result must keep the bits that eager work gives it.
  [[nodiscard]] bool keeps_bits() const;

  /// Whether `buffer` is a tracked tensor of the body's whose memory Reprise owns and has never
  /// shown to the host, so that it sees every write.
  [[nodiscard]] bool is_own_weight(graph::BufferId buffer) const {
    return own_weights_.contains(buffer);
  }

  /// The address of a value modulo `kOperandAlignment`.
  [[nodiscard]] std::size_t misalignment(const ir::Value& value) const;
  [[nodiscard]] std::size_t misalignment(graph::BufferId buffer) const;
  [[nodiscard]] bool is_aligned(const graph::Operand& operand) const;
  [[nodiscard]] Signature signature_of(const graph::Node& node) const;

 private:
  const Device* device_;
  ProgramOptions options_;
  /// Of each recorded buffer. Temporaries and outputs are always aligned.
  std::vector<std::size_t> misalignments_;
  std::unordered_set<graph::BufferId> own_weights_;
};

}  // namespace reprise::runtime
