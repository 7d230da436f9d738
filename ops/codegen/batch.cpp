#include "ops/codegen/batch.h"

#include <fmt/format.h>

#include <algorithm>

namespace reprise::ops {

std::optional<std::vector<bool>> ElementwiseBatch::suits(const Elementwise& op,
                                                         const Signature& signature) {
  const Expression& code = op.expression;
  if (!signature.aligned || code.has_sums() || code.has(Instruction::Kind::uniform) ||
      code.has(Instruction::Kind::position)) {
    return std::nullopt;
  }
  std::vector<bool> is_single;
  for (const IndexMap& map : op.maps(signature)) {
    if (map.count < 2 || map.rank != 1 || map.inner_stride() > 1) return std::nullopt;
    is_single.push_back(map.inner_stride() == 0);
  }
  return is_single;
}

std::size_t ElementwiseBatch::most_members(const Expression& expression) {
  constexpr std::size_t kMost = 64;
  constexpr std::size_t kArgumentBytes = 4000;
  const std::size_t words = expression.inputs.size() + expression.outputs.size() + 2;
  return std::min(kMost, (kArgumentBytes - expression.constants.size() * sizeof(Constant)) /
                             (words * sizeof(void*)));
}

Signature ElementwiseBatch::signature_of(std::size_t member, const Signature& all) const {
  const auto share_of = [&](const std::vector<Layout>& layouts) {
    const std::span own = std::span(layouts).subspan(member * layouts.size() / members.size(),
                                                     layouts.size() / members.size());
    return std::vector(own.begin(), own.end());
  };
  return {.inputs = share_of(all.inputs), .outputs = share_of(all.outputs)};
}

std::string ElementwiseBatch::detail() const {
  return fmt::format("{} times {}", members.size(), members.front().detail());
}

double ElementwiseBatch::flops(const Signature& signature) const {
  double total = 0;
  for (std::size_t member = 0; member < members.size(); ++member) {
    total += members[member].flops(signature_of(member, signature));
  }
  return total;
}

}  // namespace reprise::ops
