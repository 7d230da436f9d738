#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/optimizer/saved_state.h"
#include "ops/optimizer/shards.h"
#include "record/issue.h"

namespace reprise::ops {

inline constexpr std::string_view kStateTag = "optimizer";

/// Makes the tensors that an optimizer keeps between steps, so that a checkpoint misses none.
class Ledger {
 public:
  /// `call` is that of the optimizer's constructor. `shards` is null, or outlives it.
  Ledger(runtime::Call call, std::span<const Tensor> parameters, const Shards* shards);

  /// A scalar of zero.
  [[nodiscard]] Tensor add_scalar(std::string_view role, DType dtype = DType::float32);

  /// Float32 zeros.
  [[nodiscard]] Tensor add_vector(std::string_view role, std::int64_t size);

  /// Float32 zeros like a parameter, or like this rank's shard of it.
  [[nodiscard]] Tensor add_for_parameter(std::string_view role, std::size_t index);
  [[nodiscard]] std::vector<Tensor> add_for_each_parameter(std::string_view role);

  /// Gives the optimizer the identity by which checkpoints tell it from others.
  void identify(std::string_view rule, std::string_view settings);

  [[nodiscard]] NamedTensors tensors() const { return list_tensors(state_); }

 private:
  struct Parameter {
    std::string name;
    std::string key_suffix;
    Layout state_layout;
  };

  Tensor add(const std::string& key, std::string name, const Layout& layout);

  runtime::Call call_;
  const Shards* shards_;
  std::vector<Parameter> parameters_;
  std::shared_ptr<SavedState> state_ = std::make_shared<SavedState>();
};

}  // namespace reprise::ops
