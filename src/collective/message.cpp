#include "collective/message.h"

#include <utility>

namespace reprise::collective {

Message::Message(std::shared_ptr<Group> group, Pattern pattern, Counts counts,
                 std::string description)
    : group_(std::move(group)),
      pattern_(pattern),
      counts_(std::move(counts)),
      description_(std::move(description)) {}

std::shared_ptr<const Message> Message::bucketed() const {
  const std::size_t count =
      packed_offsets_bytes(counts_, pattern_.dtype).back() / size_bytes(pattern_.dtype);
  // NCCL would not match one piece with several.
  const std::string remark = counts_.size() > 1 ? "all of those in one bucket\n" : "";
  return std::make_shared<Message>(group_, pattern_, Counts{count}, description_ + remark);
}

void Message::add_passes(runtime::OpPasses& passes) const {
  passes.bucket_gradients = fill_buckets;
}

runtime::Kernel Message::prepare(const Device& /*device*/,
                                 const runtime::Signature& /*signature*/) const {
  return group_->carrier().prepare(pattern_, counts_);
}

runtime::Rendezvous Message::rendezvous(const graph::Graph& planned,
                                        runtime::Outline outline) const {
  std::string calls = "a recorded step\n";
  calls += group_->carrier().manner_in_steps();
  for (const graph::Node& node : planned.nodes) {
    if (!node.operation->communicates()) continue;
    calls += dynamic_cast<const Message&>(*node.operation).description_;
  }
  Agenda agenda("the step", std::move(calls), std::move(outline));
  return {.attend = [group = group_, agenda = std::move(agenda)](
                        std::uint64_t& id) { return group->meet(agenda, id); },
          .note_launch = [group = group_] { group->note_launch(); }};
}

}  // namespace reprise::collective
