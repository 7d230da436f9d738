#pragma once

#include <cstdint>
#include <vector>

#include "reprise/layers.h"

namespace models {

struct LstmSizes {
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  int depth = 0;
};

/// A language model of LSTM layers, written cell by cell as a new recurrent cell would be.
class Lstm {
 public:
  Lstm(const reprise::Module& module, const LstmSizes& sizes);

  /// From ids [batch, length] to logits [batch * length, vocabulary].
  [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& ids) const;

 private:
  struct Cell {
    reprise::Linear from_input;
    reprise::Linear from_state;
  };

  LstmSizes sizes_;
  reprise::Embedding tokens_;
  reprise::Linear head_;
  std::vector<Cell> cells_;
};

}  // namespace models
