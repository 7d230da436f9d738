#include "models/lstm.h"

#include <string>

#include "reprise/ops.h"

namespace models {

using reprise::Tensor;

Lstm::Lstm(const reprise::Module& module, const LstmSizes& sizes)
    : sizes_(sizes),
      tokens_(module, "tokens", {.count = sizes.vocabulary, .width = sizes.width}),
      head_(module, "head", {.inputs = sizes.width, .outputs = sizes.vocabulary}) {
  const std::int64_t gates = 4 * sizes.width;
  for (int layer = 0; layer < sizes.depth; ++layer) {
    const reprise::Module cell = module.child("cells." + std::to_string(layer));
    cells_.push_back(
        {{cell, "from_input", {.inputs = sizes.width, .outputs = gates}},
         {cell, "from_state", {.inputs = sizes.width, .outputs = gates, .bias = false}}});
  }
}

Tensor Lstm::operator()(const Tensor& ids) const {
  const Tensor zero = ids.device().zeros({ids.shape()[0], sizes_.width});
  std::vector<Tensor> hidden(cells_.size(), zero);
  std::vector<Tensor> memory(cells_.size(), zero);
  std::vector<Tensor> outputs;
  for (Tensor x : unbind(tokens_(ids), 1)) {
    for (std::size_t layer = 0; layer < cells_.size(); ++layer) {
      const reprise::Scope scope("cells/" + std::to_string(layer));
      const Cell& cell = cells_[layer];
      // Input, forget, candidate and output.
      const std::vector<Tensor> gates =
          split(cell.from_input(x) + cell.from_state(hidden[layer]), sizes_.width, 1);
      memory[layer] = sigmoid(gates[1]) * memory[layer] + sigmoid(gates[0]) * tanh(gates[2]);
      x = hidden[layer] = sigmoid(gates[3]) * tanh(memory[layer]);
    }
    outputs.push_back(x);
  }
  return reshape(head_(stack(outputs, 1)), {-1, sizes_.vocabulary});
}

}  // namespace models
