#include "models/mlp.h"

#include "reprise/ops.h"

namespace models {
namespace {

constexpr std::int64_t kWidth = 512;

}  // namespace

Mlp::Mlp(const reprise::Module& module, std::int64_t inputs, std::int64_t classes)
    : fc1_(module, "fc1", {.inputs = inputs, .outputs = kWidth}),
      fc2_(module, "fc2", {.inputs = kWidth, .outputs = kWidth}),
      head_(module, "head", {.inputs = kWidth, .outputs = classes}) {}

reprise::Tensor Mlp::operator()(const reprise::Tensor& x) const {
  return head_(relu(fc2_(relu(fc1_(x)))));
}

}  // namespace models
