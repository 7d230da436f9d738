#include "record/fingerprint.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <string_view>

namespace reprise::runtime {
namespace {

constexpr std::string_view kForNumbers =
    "hold the number in a tensor, and upload that or pass it as an input";
constexpr std::string_view kForTensors =
    "pass the tensor as an input, or keep one tensor and write it in place";
constexpr std::string_view kForBranches =
    "record a program for each case, or choose with a tensor and where";

class Hash {
 public:
  // The finalizer of SplitMix64, which spreads each bit of its input over all of its output.
  void add(std::uint64_t word) {
    value_ += word + 0x9e3779b97f4a7c15U;
    value_ = (value_ ^ value_ >> 30U) * 0xbf58476d1ce4e5b9U;
    value_ = (value_ ^ value_ >> 27U) * 0x94d049bb133111ebU;
    value_ ^= value_ >> 31U;
  }

  void add(const Layout& layout) {
    add(static_cast<std::uint64_t>(layout.dtype));
    add(layout.shape.rank());
    for (const std::int64_t size : layout.shape) add(size);
    for (const std::int64_t stride : layout.strides) add(stride);
  }

  [[nodiscard]] std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 0;
};

bool same_bytes(const Device& device, std::span<const std::byte> a, std::span<const std::byte> b) {
  if (device.id().kind == DeviceKind::cpu) return std::ranges::equal(a, b);
  const auto download = [&](std::span<const std::byte> from) {
    std::vector<std::byte> bytes(from.size());
    device.copy(bytes, from);
    return bytes;
  };
  return a.size() == b.size() && download(a) == download(b);
}

}  // namespace

Fingerprint::Fingerprint(const RecordedStep& step) {
  const auto& [buffers, nodes] = step.graph;
  std::vector<const FixedBuffer*> fixed(buffers.size());
  for (const FixedBuffer& buffer : step.boundary.fixed) fixed[buffer.buffer] = &buffer;
  std::vector<bool> written(buffers.size());
  for (const graph::Node& node : nodes) {
    for (const graph::Operand& write : node.writes) written[write.buffer] = true;
  }
  std::vector<std::uint32_t> numbers(buffers.size());
  std::uint32_t count = 0;
  const auto number_of = [&](graph::BufferId buffer) {
    if (numbers[buffer] != 0) return numbers[buffer];
    if (const FixedBuffer* const own = fixed[buffer]) {
      fixed_.push_back({.bytes = own->memory,
                        .first_node = nodes_.size(),
                        .is_host_constant = own->borrowed_by_body && !written[buffer]});
    }
    return numbers[buffer] = ++count;
  };
  for (const IoSlot& input : step.boundary.inputs) number_of(input.buffer);

  nodes_.reserve(nodes.size());
  for (const graph::Node& node : nodes) {
    Hash hash;
    for (const auto* operands : {&node.reads, &node.writes}) {
      hash.add(operands->size());
      for (const graph::Operand& operand : *operands) {
        hash.add(number_of(operand.buffer));
        hash.add(fixed[operand.buffer] == nullptr ? 0U : 1U);
        hash.add(operand.offset_bytes);
        hash.add(operand.layout);
      }
    }
    nodes_.push_back({.op = std::static_pointer_cast<const Op>(node.operation),
                      .operands = hash.value(),
                      .where = node.label.where});
  }
  Hash hash;
  for (const IoSlot& output : step.boundary.outputs) {
    hash.add(number_of(output.buffer));
    hash.add(output.layout);
  }
  for (const Kept& kept : step.boundary.kept) hash.add(std::hash<std::string>()(*kept.name));
  outputs_ = hash.value();
}

std::optional<Fingerprint::Difference> Fingerprint::compare(const Fingerprint& later,
                                                            const RecordedStep& step,
                                                            const Device& device) const {
  const auto node = [&](std::size_t index) {
    return describe(later.nodes_[index].op->kind(), step.graph.nodes[index].label);
  };
  const std::size_t common = std::min(nodes_.size(), later.nodes_.size());
  for (std::size_t index = 0, memory = 0; index < common; ++index) {
    const Node& old = nodes_[index];
    const Node& now = later.nodes_[index];
    const bool same_line = old.where.line() == now.where.line();
    const bool same_op = old.op->same_as(*now.op);
    if (old.operands != now.operands || (!same_line && !same_op)) {
      return Difference{fmt::format("it has other ops or operands from {} on", node(index)),
                        kForBranches};
    }
    if (!same_op) return Difference{node(index) + " has another number or setting", kForNumbers};
    for (; memory < fixed_.size() && fixed_[memory].first_node == index; ++memory) {
      const Memory& a = fixed_[memory];
      const Memory& b = later.fixed_.at(memory);
      if (a.bytes.data() == b.bytes.data() && a.bytes.size() == b.bytes.size()) continue;
      if (a.is_host_constant && b.is_host_constant && same_bytes(device, a.bytes, b.bytes)) {
        continue;
      }
      return Difference{node(index) + " uses another tensor", kForTensors};
    }
  }
  if (later.nodes_.size() > common) return Difference{node(common) + " is new", kForBranches};
  if (nodes_.size() > common) {
    return Difference{fmt::format("it ends before the op at {}", to_string(nodes_[common].where)),
                      kForBranches};
  }
  if (outputs_ == later.outputs_) return std::nullopt;
  const std::vector<IoSlot>& outputs = step.boundary.outputs;
  return Difference{"it returns or keeps other tensors" +
                        (outputs.empty() ? "" : ", first " + describe("that of", outputs[0].label)),
                    kForBranches};
}

bool Fingerprint::adopt(const Fingerprint& later) const {
  bool captures_again = false;
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    if (nodes_[index].op->adopt(*later.nodes_[index].op)) captures_again = true;
  }
  return captures_again;
}

}  // namespace reprise::runtime
