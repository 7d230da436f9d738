#include "ops/passes/passes.h"

#include "compile/pipeline.h"
#include "ops/base/op_of.h"
#include "ops/codegen/ahead.h"
#include "ops/fusion/passes.h"

namespace reprise::ops {
namespace {

// Tries each pattern in turn at every op, also at those that a replacement puts further on.
template <Pattern*... kPatterns>
void try_everywhere(ir::Graph& graph, const Rewriting& rewriting) {
  for (Pattern* const pattern : {kPatterns...}) {
    for (ir::OpId id = graph.first(); id != ir::kNone; id = graph.after(id)) {
      pattern(graph, id, rewriting);
    }
  }
}

void recognize_attention(ir::Graph& graph, const Rewriting& rewriting) {
  try_everywhere<raise_attention, share_key_heads>(graph, rewriting);
  simplify_masks(graph, rewriting);
}

}  // namespace

void add_own_passes(runtime::OpPasses& passes) {
  passes.share_results = try_everywhere<share_batch_statistics, share_max_pooling>;
  passes.recognize_attention = recognize_attention;
  passes.fuse_loss = try_everywhere<take_logits_directly, compute_loss_with_gradient>;
  passes.merge_products = [](ir::Graph& graph, const Rewriting& rewriting) {
    merge_products(graph, rewriting);
    stack_rows(graph, rewriting);
  };
  passes.merge_siblings = try_everywhere<merge_sibling_matmuls>;
  passes.chunk_loss = try_everywhere<chunk_loss>;
  passes.fuse_epilogues = try_everywhere<fuse_relu, fuse_widening>;
  passes.pad_matmuls = try_everywhere<pad_matmul>;
  passes.trim_filters = try_everywhere<trim_filter>;
  passes.unfold_images = try_everywhere<unfold_thin_image>;
  passes.widen_late = try_everywhere<widen_after_moving, widen_when_loading>;
  passes.forward_copies = forward_copies;
  passes.fuse_joins = try_everywhere<sink_join>;
  passes.expand = expand_composites;
  passes.order_index_checks = order_index_checks;
  passes.fuse_elementwise = fuse_elementwise;
  passes.recompute_cheap = recompute_cheap;
  passes.elide_copies = elide_copies;
  passes.drop_activations = drop_activations;
  passes.carry_casts = carry_casts;
  passes.fuse_matmul_epilogues = fuse_matmul_epilogues;
  passes.fuse_matmul_prologues = fuse_matmul_prologues;
  passes.fuse_convolution_statistics = fuse_convolution_statistics;
  passes.pack_masks = pack_masks;
  passes.batch_lookups = batch_lookups;
  passes.batch_small_ops = batch_small_ops;
  if constexpr (kCudaBuilt) passes.compile_ahead = compile_ahead;
}

}  // namespace reprise::ops
