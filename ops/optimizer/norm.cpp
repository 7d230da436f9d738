#include "ops/optimizer/norm.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/strides.h"
#include "ops/formula/copy.h"
#include "ops/kernel/parallel.h"
#include "reprise/error.h"
#include "reprise/optimizers.h"
#include "tensor/history.h"

namespace reprise {
namespace ops {
namespace {

constexpr std::int64_t kChunkSize = 8192;

struct Chunk {
  std::size_t input = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

double sum_squares(const float* values, const Chunk& chunk) noexcept {
  // Independent sums, which the compiler may keep in vectors.
  constexpr int kLanes = 8;
  std::array<double, kLanes> sums{};
  const auto square = [values](std::int64_t i) { return double{values[i]} * double{values[i]}; };
  std::int64_t i = chunk.begin;
  for (; i + kLanes <= chunk.end; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += square(i + lane);
  }
  for (; i < chunk.end; ++i) sums[0] += square(i);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

double JointNorm::flops(const Signature& signature) {
  double count = 0;
  for (const Layout& input : signature.inputs) count += static_cast<double>(input.element_count());
  return 2 * count;
}

Kernel JointNorm::cpu(const Device& /*device*/, const Signature& signature) {
  std::vector<Chunk> chunks;
  for (std::size_t input = 0; input < signature.inputs.size(); ++input) {
    const std::int64_t count = signature.inputs[input].element_count();
    for (std::int64_t begin = 0; begin < count; begin += kChunkSize) {
      chunks.push_back(
          {.input = input, .begin = begin, .end = std::min(count, begin + kChunkSize)});
    }
  }
  const auto run = [chunks](const Launch& launch) {
    auto* const parts = static_cast<double*>(launch.workspace);
    parallel_for(
        std::ssize(chunks), kChunkSize, [&](std::int64_t begin, std::int64_t end) noexcept {
          for (std::int64_t i = begin; i < end; ++i) {
            parts[i] =
                sum_squares(static_cast<const float*>(launch.inputs[chunks[i].input]), chunks[i]);
          }
        });
    *static_cast<float*>(launch.outputs[0]) =
        static_cast<float>(std::sqrt(std::accumulate(parts, parts + chunks.size(), 0.0)));
  };
  return {.launch = run, .workspace_bytes = chunks.size() * sizeof(double)};
}

Tensor joint_norm(const Call& call, std::span<const Tensor> tensors) {
  std::vector<Tensor> inputs;
  for (const Tensor& tensor : tensors) {
    if (tensor.layout().element_count() == 0) continue;
    const Tensor constant = runtime::without_history(tensor);
    const bool suits = tensor.dtype() == DType::float32 && fills_extent(tensor.layout());
    inputs.push_back(suits ? constant : copy(call, constant, DType::float32));
  }
  return call.apply(make_op(JointNorm{}), inputs, Layout::dense({}));
}

}  // namespace ops

Tensor total_norm(const std::vector<Tensor>& tensors, SourceLine where) {
  if (tensors.empty()) throw InvalidArgument("total_norm: there are no tensors");
  const runtime::Call call("total_norm", tensors, where);
  for (const Tensor& tensor : tensors) {
    if (!is_floating(tensor.dtype())) call.reject(to_string(tensor.layout()) + " is not floating");
  }
  return ops::joint_norm(call, tensors);
}

}  // namespace reprise
