#include "ops/epilogue/matmul_with_prologue.h"

#include <algorithm>
#include <span>

namespace reprise::ops {

Signature MatmulWithPrologue::of_prologue(const Signature& signature) const {
  Signature own = signature;
  own.inputs.erase(own.inputs.begin(),
                   own.inputs.begin() + static_cast<std::ptrdiff_t>(matmul_inputs));
  own.outputs.erase(own.outputs.begin(),
                    own.outputs.begin() + static_cast<std::ptrdiff_t>(matmul_outputs));
  if (!keeps_left) own.outputs.push_back(left);
  return own;
}

Signature MatmulWithPrologue::of_matmul(const Signature& signature) const {
  const std::int64_t inner = signature.inputs.front().shape[0];
  Signature own = signature;
  own.inputs.resize(matmul_inputs);
  own.inputs.insert(own.inputs.begin(),
                    Layout::dense({left.element_count() / inner, inner}, left.dtype));
  own.outputs.resize(matmul_outputs);
  return own;
}

std::vector<int> MatmulWithPrologue::copied_inputs(const Signature& signature) const {
  const std::vector<IndexMap> maps = prologue.maps(of_prologue(signature));
  const std::vector<DType>& dtypes = prologue.expression.inputs;
  std::vector<int> copied;
  for (int input = 0; input < std::ssize(dtypes); ++input) {
    if (dtypes[input] == left.dtype && maps[input].is_dense()) copied.push_back(input);
  }
  return copied;
}

bool MatmulWithPrologue::may_pay(const Device& device, const Signature& signature) const {
  using Kind = Instruction::Kind;
  // One tile is as wide as the product, so each element of the left operand is made once.
  constexpr std::int64_t kMostColumns = 128;
  // With fewer, some multiprocessors would idle that a kernel of the prologue's own keeps busy.
  constexpr std::int64_t kLeastRows = std::int64_t{1} << 15U;
  const Expression& code = prologue.expression;
  const std::vector<MatmulProblem> problems = matmul.problems(of_matmul(signature));
  const MatmulProblem& p = problems.front();
  if (!suits_hopper(device, problems, matmul.segments) || matmul.segments > 1 ||
      p.n > kMostColumns || p.m < kLeastRows || code.has_sums() || code.has(Kind::position) ||
      code.has(Kind::bit)) {
    return false;
  }
  const Signature own = of_prologue(signature);
  const std::vector<IndexMap> maps = prologue.maps(own);
  if (!maps.back().is_dense() || maps.back().count != p.m * p.k ||
      maps.back().inner_size() != p.k) {
    return false;
  }
  // The few threads of the prologue could not hide the wait for any other large input.
  const auto large = std::ranges::count_if(own.inputs, [&](const Layout& input) {
    return input.element_count() > left.element_count() / kMostColumns;
  });
  const auto copied = std::ssize(copied_inputs(signature));
  return copied == large && copied > 0 && copied <= kMostCopiedInputs &&
         std::ranges::all_of(maps, [](const IndexMap& map) { return map.inner_stride() <= 1; });
}

std::string MatmulWithPrologue::detail() const {
  return prologue.detail() + " before, " + matmul.detail();
}

bool MatmulWithPrologue::may_overwrite(std::size_t input, std::size_t output) const {
  if (input < matmul_inputs) {
    return output < matmul_outputs && matmul.may_overwrite(input + 1, output);
  }
  return output >= matmul_outputs &&
         prologue.may_overwrite(input - matmul_inputs, output - matmul_outputs);
}

}  // namespace reprise::ops
