#pragma once

#include <memory>
#include <string>

#include "collective/group.h"
#include "compile/pipeline.h"
#include "compile/rendezvous.h"

namespace reprise::collective {

/// The op of every collective. Its inputs and outputs are the tensors of its `Counts`. A recorded
/// one has a last output that all those of its step write, which keeps them in one order.
class Message final : public runtime::CollectiveOp {
 public:
  /// `description` has a line for each tensor, for the ranks to compare.
  Message(std::shared_ptr<Group> group, Pattern pattern, Counts counts, std::string description);

  [[nodiscard]] const Pattern& pattern() const { return pattern_; }
  [[nodiscard]] const Counts& counts() const { return counts_; }
  [[nodiscard]] const std::string& description() const { return description_; }

  /// The same all-reduce in one piece, for tensors that lie at `packed_offsets_bytes` of a bucket.
  [[nodiscard]] std::shared_ptr<const Message> bucketed() const;

  [[nodiscard]] std::string_view kind() const override { return to_string(pattern_.kind); }
  [[nodiscard]] bool same_as(const Op& other) const override {
    const auto* const later = dynamic_cast<const Message*>(&other);
    return later != nullptr && later->group_ == group_ && later->pattern_ == pattern_;
  }
  [[nodiscard]] bool capturable() const override { return group_->carrier().capturable(); }
  [[nodiscard]] bool makes_shards() const override { return pattern_.kind == Kind::reduce_scatter; }
  void add_passes(runtime::OpPasses& passes) const override;
  [[nodiscard]] runtime::Kernel prepare(const Device& device,
                                        const runtime::Signature& signature) const override;
  [[nodiscard]] runtime::Rendezvous rendezvous(const graph::Graph& planned,
                                               runtime::Outline outline) const override;

 private:
  std::shared_ptr<Group> group_;
  Pattern pattern_;
  Counts counts_;
  std::string description_;
};

/// `Pass::bucket_gradients`: gives the tensors of each all-reduce places in one temporary, where
/// their makers write them and their results replace them.
[[nodiscard]] graph::Graph fill_buckets(graph::Graph graph, const runtime::Rewriting& rewriting);

}  // namespace reprise::collective
