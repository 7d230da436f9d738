#pragma once

// Graphs for tests, made without a device or real ops.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "graph/plan/plan.h"

namespace reprise::graph::test {

/// Builds a graph node by node. Operands are vectors of float32.
struct Builder {
  Operand temporary(std::size_t bytes = 256, std::string name = "t");
  Operand external(std::size_t bytes = 256, std::string name = "e");

  /// Its kind is its name, and it costs its operands' bytes.
  Node& add(const std::string& name, std::vector<Operand> reads, std::vector<Operand> writes);

  /// Adds a node that writes a new temporary.
  Operand compute(const std::string& name, std::vector<Operand> reads, std::size_t bytes = 256);

  Graph graph;
};

Operand slice(const Operand& whole, std::size_t begin_bytes, std::size_t end_bytes);

/// Training steps in the order that recording gives: forward, backward, then every update.
Graph mlp_step(std::size_t batch, const std::vector<std::size_t>& widths);
Graph transformer_step(std::size_t tokens, std::size_t width, int layers);
Graph lstm_step(std::size_t batch, std::size_t width, int steps);

/// A few nodes on overlapping slices, with workspaces, empty operands and host nodes among them.
Graph random_graph(std::mt19937& random);

/// `[later][earlier]`: whether the plan makes one node wait for another, found by brute force.
std::vector<std::vector<bool>> waits(const Plan& plan);

}  // namespace reprise::graph::test
