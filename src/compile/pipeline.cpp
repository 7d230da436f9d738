#include "compile/pipeline.h"

#include <optional>
#include <string_view>
#include <utility>

#include "graph/ir/import.h"
#include "graph/ir/listing.h"
#include "graph/lower/buffers.h"
#include "graph/lower/passes.h"
#include "graph/rewrite/passes.h"
#include "graph/verify/values.h"
#include "reprise/error.h"
#include "tensor/byte_ops.h"

namespace reprise::runtime {
namespace {

enum class Bits : std::uint8_t { kept, changed };

template <void (*kPass)(ir::Graph&)>
void on_values(ir::Graph& values, const Rewriting& /*rewriting*/) {
  kPass(values);
}

template <graph::Graph (*kPass)(graph::Graph)>
graph::Graph on_nodes(graph::Graph nodes, const Rewriting& /*rewriting*/) {
  return kPass(std::move(nodes));
}

}  // namespace

template <class Function>
struct Pipeline::Entry {
  /// One that `pass` switches off.
  Entry(Pass pass, Function run, Bits of_results = Bits::kept, std::string_view own_name = {})
      : name(own_name.empty() ? to_string(pass) : own_name),
        option(pass),
        function(run),
        bits(of_results) {}
  /// One that always runs.
  Entry(std::string_view own_name, Function run) : name(own_name), function(run) {}

  std::string_view name;
  std::optional<Pass> option;
  Function function;
  Bits bits = Bits::kept;
};

Pipeline::Pipeline(const graph::Graph& recorded, const Rewriting& rewriting, Dump& dump)
    : rewriting_(&rewriting), dump_(&dump) {
  for (const graph::Node& node : recorded.nodes) op_of(node).add_passes(of_ops_);
}

graph::Graph Pipeline::optimize(graph::Graph recorded) const {
  const std::initializer_list<Entry<ValuePass>> rewrites{
      {"recorded", [](ir::Graph&, const Rewriting&) {}},
      {"remove_dead_ops", on_values<ir::remove_dead_ops>},
      {Pass::share_values, on_values<ir::share_values>},
      {Pass::share_values, of_ops_.share_results, Bits::kept, "share_results"},
      {Pass::recognize_attention, of_ops_.recognize_attention, Bits::changed},
      {Pass::fuse_loss, of_ops_.fuse_loss, Bits::changed},
      {Pass::merge_products, of_ops_.merge_products, Bits::changed},
      {Pass::merge_siblings, of_ops_.merge_siblings, Bits::changed},
      {Pass::chunk_loss, of_ops_.chunk_loss, Bits::changed},
      {Pass::fuse_epilogues, of_ops_.fuse_epilogues},
      {Pass::pad_matmuls, of_ops_.pad_matmuls, Bits::changed},
      {Pass::trim_filters, of_ops_.trim_filters, Bits::changed},
      {Pass::elide_copies, of_ops_.widen_late, Bits::kept, "widen_late"},
      {Pass::elide_copies, of_ops_.forward_copies, Bits::kept, "forward_copies"},
      {Pass::fuse_joins, of_ops_.fuse_joins},
      {Pass::share_values, on_values<ir::share_values>},
      {"expand", of_ops_.expand},
      {Pass::share_values, on_values<ir::share_values>},
      // Its patches are made again for the gradient, and must not be shared.
      {Pass::unfold_images, of_ops_.unfold_images, Bits::changed},
  };
  const std::initializer_list<Entry<NodePass>> lowerings{
      {"lowered", on_nodes<graph::remove_dead_nodes>},
      {Pass::batch_small_ops, of_ops_.batch_lookups, Bits::kept, "batch_lookups"},
      {"order_index_checks", of_ops_.order_index_checks},
      {Pass::fuse_elementwise, of_ops_.fuse_elementwise},
      {Pass::recompute_cheap, of_ops_.recompute_cheap},
      {Pass::elide_copies, of_ops_.elide_copies},
      {Pass::drop_activations, of_ops_.drop_activations},
      {Pass::carry_casts, of_ops_.carry_casts},
      {Pass::batch_small_ops, of_ops_.batch_small_ops},
      {Pass::bucket_gradients, of_ops_.bucket_gradients},
  };
  ir::Graph values = ir::to_values(std::move(recorded));
  for (const auto& entry : rewrites) run(entry, values);
  ir::verify(values);
  graph::Graph nodes = ir::to_nodes(std::move(values), copy_bytes_op());
  for (graph::Node& node : nodes.nodes) node.cost = cost_of(node);
  for (const auto& entry : lowerings) run(entry, nodes);
  return nodes;
}

graph::Graph Pipeline::finish(graph::Graph nodes) const {
  const std::initializer_list<Entry<NodePass>> passes{
      {Pass::fuse_epilogues, of_ops_.fuse_matmul_epilogues, Bits::changed, "fuse_matmul_epilogues"},
      {Pass::fuse_epilogues, of_ops_.fuse_convolution_statistics, Bits::changed,
       "fuse_convolution_statistics"},
      {Pass::recompute_cheap, of_ops_.pack_masks, Bits::kept, "pack_masks"},
      {Pass::fuse_epilogues, of_ops_.fuse_matmul_prologues, Bits::changed, "fuse_matmul_prologues"},
      {Pass::reorder, on_nodes<graph::hoist_updates>},
      {Pass::work_in_place, on_nodes<graph::work_in_place>},
  };
  for (const auto& entry : passes) run(entry, nodes);
  if (of_ops_.compile_ahead != nullptr) of_ops_.compile_ahead(nodes, *rewriting_);
  return nodes;
}

bool Pipeline::runs(const auto& entry) const {
  return entry.function != nullptr && (!entry.option || rewriting_->runs(*entry.option)) &&
         (entry.bits == Bits::kept || !rewriting_->keeps_bits());
}

void Pipeline::run(const Entry<ValuePass>& entry, ir::Graph& values) const {
  if (!runs(entry)) return;
  entry.function(values, *rewriting_);
  if (!dump_->is_wanted()) return;
  dump_->add(entry.name, ir::to_text(values));
  try {
    ir::verify(values);
  } catch (...) {
    rethrow_within("after the pass " + std::string(entry.name));
  }
}

void Pipeline::run(const Entry<NodePass>& entry, graph::Graph& nodes) const {
  if (!runs(entry)) return;
  nodes = entry.function(std::move(nodes), *rewriting_);
  if (dump_->is_wanted()) dump_->add(entry.name, ir::to_text(nodes));
}

}  // namespace reprise::runtime
