#include "ops/elementwise/elementwise.h"

#include <algorithm>

#include "ops/elementwise/order.h"
#include "ops/kernel/operands.h"

namespace reprise::ops {

using Kind = Instruction::Kind;

Elementwise Elementwise::conversion(DType from, DType to) {
  return {{.inputs = {from},
           .instructions = {{.kind = Kind::load}},
           .outputs = {{.value = 0, .dtype = to}}}};
}

Elementwise Elementwise::relu(DType dtype) {
  return {{.inputs = {dtype},
           .instructions = {{.kind = Kind::load}, {.function = Function::relu}},
           .outputs = {{.value = 1, .dtype = dtype}}}};
}

bool Elementwise::is_relu() const {
  return expression.inputs.size() == 1 && expression == relu(expression.inputs[0]).expression;
}

std::vector<Walk> Elementwise::walks(const Signature& signature) const {
  const Shape& shape = signature.outputs.front().shape;
  const Strides none = broadcast_layout({}, shape).strides;
  std::vector<Strides> strides(signature.inputs.size(), none);
  for (const Instruction& instruction : expression.instructions) {
    if (instruction.kind != Kind::load) continue;
    const int input = instruction.operands[0];
    strides[input] = broadcast_layout(signature.inputs[input], shape).strides;
  }
  for (const Layout& output : signature.outputs) strides.push_back(output.strides);
  for (const Instruction& instruction : expression.instructions) {
    if (instruction.kind != Kind::position) continue;
    strides.push_back(none);
    strides.back()[instruction.operands[0]] = 1;
  }
  if (signature.outputs.front().is_dense()) return collapse(shape, strides);
  const Dims order = axes_in_memory(shape, {&signature.outputs.front(), 1});
  for (Strides& of_operand : strides) of_operand = permuted(of_operand, order);
  return collapse(permuted(shape, order), strides);
}

double Elementwise::flops(const Signature& signature) const {
  const auto per_element =
      std::ranges::count_if(expression.instructions, [](const Instruction& instruction) {
        return instruction.kind == Kind::apply && instruction.domain == Domain::real;
      });
  return static_cast<double>(per_element) *
         static_cast<double>(signature.outputs.front().element_count());
}

}  // namespace reprise::ops
