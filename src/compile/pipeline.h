#pragma once

// The one way from a recording to the nodes of a plan. pipeline.cpp lists its passes in order.

#include "compile/dump.h"
#include "compile/rewriting.h"

namespace reprise::runtime {

using ValuePass = void (*)(ir::Graph&, const Rewriting&);
using NodePass = graph::Graph (*)(graph::Graph, const Rewriting&);

/// The passes that know concrete ops. The ops of a step bring them, so that the runtime links
/// without any. One that stays null has nothing to do.
struct OpPasses {
  ValuePass share_results = nullptr;
  ValuePass recognize_attention = nullptr;
  ValuePass fuse_loss = nullptr;
  ValuePass merge_products = nullptr;
  ValuePass merge_siblings = nullptr;
  ValuePass chunk_loss = nullptr;
  ValuePass pad_matmuls = nullptr;
  ValuePass trim_filters = nullptr;
  ValuePass unfold_images = nullptr;
  ValuePass fuse_joins = nullptr;
  ValuePass fuse_epilogues = nullptr;
  ValuePass widen_late = nullptr;
  ValuePass forward_copies = nullptr;
  ValuePass expand = nullptr;
  NodePass batch_lookups = nullptr;
  NodePass order_index_checks = nullptr;
  NodePass fuse_elementwise = nullptr;
  NodePass recompute_cheap = nullptr;
  NodePass elide_copies = nullptr;
  NodePass drop_activations = nullptr;
  NodePass carry_casts = nullptr;
  NodePass fuse_matmul_epilogues = nullptr;
  NodePass fuse_matmul_prologues = nullptr;
  NodePass fuse_convolution_statistics = nullptr;
  NodePass pack_masks = nullptr;
  NodePass batch_small_ops = nullptr;
  NodePass bucket_gradients = nullptr;
  /// Compiles the kernels of a graph side by side.
  void (*compile_ahead)(const graph::Graph&, const Rewriting&) = nullptr;
};

/// With a dump, it lists the graph after each pass, and checks it there.
class Pipeline {
 public:
  /// `rewriting` and `dump` outlive it.
  Pipeline(const graph::Graph& recorded, const Rewriting& rewriting, Dump& dump);

  /// Rewrites the step as values, and lowers it to fused nodes.
  [[nodiscard]] graph::Graph optimize(graph::Graph recorded) const;

  /// The passes that come after any recomputation, which needs weights and operands as they were.
  [[nodiscard]] graph::Graph finish(graph::Graph nodes) const;

 private:
  template <class Function>
  struct Entry;

  [[nodiscard]] bool runs(const auto& entry) const;
  void run(const Entry<ValuePass>& entry, ir::Graph& values) const;
  void run(const Entry<NodePass>& entry, graph::Graph& nodes) const;

  const Rewriting* rewriting_;
  Dump* dump_;
  OpPasses of_ops_;
};

}  // namespace reprise::runtime
