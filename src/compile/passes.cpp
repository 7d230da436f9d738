#include "reprise/passes.h"

#include <array>

namespace reprise {
namespace {

constexpr std::array<std::string_view, static_cast<std::size_t>(Pass::carry_casts) + 1> kNames{
    "share_values",
    "merge_products",
    "fuse_epilogues",
    "fuse_loss",
    "elide_copies",
    "fuse_elementwise",
    "recompute_cheap",
    "bucket_gradients",
    "reorder",
    "work_in_place",
    "tune",
    "launch_early",
    "recognize_attention",
    "merge_siblings",
    "pad_matmuls",
    "fuse_joins",
    "batch_small_ops",
    "drop_activations",
    "chunk_loss",
    "trim_filters",
    "unfold_images",
    "carry_casts"};

}  // namespace

std::set<Pass> all_passes() {
  std::set<Pass> passes;
  for (std::size_t index = 0; index < kNames.size(); ++index) {
    passes.insert(static_cast<Pass>(index));
  }
  return passes;
}

std::string_view to_string(Pass pass) noexcept {
  const auto index = static_cast<std::size_t>(pass);
  return index < kNames.size() ? kNames[index] : "an unknown pass";
}

}  // namespace reprise
