#include "ops/attention/fused.h"

#include <algorithm>
#include <array>

#include "base/strides.h"
#include "device/device_state.h"
#include "ops/base/operands.h"
#include "ops/formula/copy.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/target.h"

namespace reprise::ops {
namespace {

/// The 16-bit elements of one vector load.
constexpr std::int64_t kPack = runtime::kOperandAlignment / 2;
constexpr std::int64_t kMaxWidth = 256;
/// The kernels spread the batch and the heads over axes of a grid that hold no more.
constexpr std::int64_t kMaxGridSize = 65535;
/// Stands for minus infinity in a bias. Both dtypes hold it, it has no weight beside zero, and a
/// tile of nothing else cannot turn a running softmax into NaN.
constexpr double kLowestBias = -0x1p15;

/// The CPU's kernels spread the queries over the lanes of their vectors.
constexpr std::int64_t kLeastCpuQueries = 8;

bool is_learned(const Tensor& bias) {
  return bias.defined() && runtime::any_tracked({&bias, 1});
}

std::string_view refusal_of_cpu(const AttentionOperands& in) {
  if (in.dropout > 0) return "the CPU's kernel has no dropout";
  if (in.window > 0) return "the CPU's kernel has no window";
  if (is_learned(in.bias)) return "the CPU's kernel has no gradient for a mask";
  return in.query.shape()[2] < kLeastCpuQueries ? "it has few queries" : "";
}

std::string_view refusal_of_gpu(const AttentionOperands& in, bool needs_gradient) {
  const Shape& query = in.query.shape();
  if (in.query.dtype() == DType::float32) return "cuDNN's kernels take no float32";
  if (std::max(query[3], in.value.shape()[3]) > kMaxWidth) return "its heads are over 256 wide";
  if (std::max(query[0], query[1]) > kMaxGridSize) return "its batch or heads exceed 65535";
  if (static_cast<float>(in.scale) <= 0) return "its scale is not positive";
  if (query[2] == 1 && needs_gradient) return "cuDNN cannot train with a single query";
  // Its release notes list this as a known fault, and no version as having a fix.
  if (query[2] == 1 && in.causal && query[1] != in.key.shape()[1]) {
    return "cuDNN goes wrong on one causal query with grouped heads";
  }
  if (is_learned(in.bias) && in.query.device().impl().deterministic()) {
    return "cuDNN promises no fixed order for the gradient of a mask";
  }
  const auto dropout = static_cast<float>(in.dropout);
  return in.dropout > 0 && (dropout == 0 || dropout == 1) ? "its dropout rounds to 0 or 1" : "";
}

bool starts_aligned(const Tensor& x) {
  using runtime::TensorAccess;
  const std::size_t start =
      TensorAccess::storage(x)->misalignment() + TensorAccess::offset_bytes(x);
  return start % runtime::kOperandAlignment == 0;
}

Tensor view_as(const Call& call, const Tensor& x, const Layout& layout) {
  return call.view(x, layout, 0,
                   [](const Backward& back) { return std::vector{back.output_gradients[0]}; });
}

// `x` with aligned rows. cuDNN also checks the strides of axes of size 1, so they get usual ones.
Tensor for_cudnn(const Tensor& x, SourceLine where) {
  const Call call("arrange", {x}, where);
  const Layout usual = heads_within_positions(call, x.shape(), x.dtype());
  Layout layout = x.layout();
  bool usable = starts_aligned(x) && layout.strides[3] == 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (layout.shape[axis] == 1) layout.strides[axis] = usual.strides[axis];
    usable = usable && layout.strides[axis] >= layout.shape[3] && layout.strides[axis] % kPack == 0;
  }
  if (!usable) return copy(call, x, usual);
  return layout == x.layout() ? x : view_as(call, x, layout);
}

Layout seed_layout() {
  return Layout::dense({1, 1, 1, 1}, DType::int64);
}

// cuDNN takes an unknown stretch of its generator's sequence, so each draw gets a seed of its own.
std::array<Tensor, 2> next_seed_and_offset(const Device& device, SourceLine where) {
  constexpr scalar::Integer kOddScrambler = 0x2545f4914f6cdd1d;
  const random::Draw draw = random::next_draw(device, where);
  const Call call("seed", device, where);
  const std::array results{call.allocate(seed_layout()), call.allocate(seed_layout())};
  Formula formula;
  const auto word = [&](std::size_t index) {
    return formula.read(draw.key.view(seed_layout(), index * sizeof(std::int64_t), where));
  };
  const Value seed = word(0);
  const Value count = word(1);
  const Value number = count + formula.integer(static_cast<scalar::Integer>(draw.offset) + 1);
  const Value own_seed = seed + number * formula.integer(kOddScrambler);
  formula.assign(call, {{results[0], own_seed}, {results[1], formula.integer(0)}});
  return results;
}

// cuDNN sums the gradient of a mask over the batch in turn, and takes 1.5 µs for each member if the
// mask is too small to fill the GPU. So each member gets a copy, and the sum is a node of its own.
Layout bias_for_gradient(const Signature& forward) {
  constexpr std::int64_t kLeastBatch = 16;
  constexpr std::int64_t kMostElements = 1 << 18;
  const Layout& bias = forward.inputs[3];
  Shape shape = bias.shape;
  shape[0] = forward.inputs[0].shape[0];
  const bool spreads = shape[0] >= kLeastBatch && bias.element_count() <= kMostElements;
  return spreads ? Layout::dense(shape, bias.dtype) : bias;
}

Signature gradient_signature(const Call& call, const Signature& forward, bool of_bias) {
  Signature backward{.inputs = forward.inputs};
  backward.inputs.insert(backward.inputs.end(),
                         {forward.outputs[0], forward.outputs[1], forward.outputs[0]});
  for (const Layout& input : std::span(forward.inputs).first(3)) {
    backward.outputs.push_back(heads_within_positions(call, input.shape, input.dtype));
  }
  if (of_bias) backward.outputs.push_back(backward.inputs[3] = bias_for_gradient(forward));
  return backward;
}

GradientRule rule_of(const FusedAttention& op, const Signature& signature) {
  return [op, signature](const Backward& back) {
    const Tensor& given = back.output_gradients[0];
    const Layout& layout = signature.outputs[0];
    const Call arrange("arrange", {given}, back.where);
    std::vector inputs(back.inputs.begin(), back.inputs.end());
    if (op.has_blind) inputs.pop_back();
    inputs.insert(inputs.end(), back.outputs.begin(), back.outputs.end());
    if (!runtime::target_of(given.device()).is_gpu) {
      inputs.push_back(given);
    } else if (op.has_blind) {
      Formula formula;
      const Value looks = formula.read(back.inputs.back());
      const Value own = formula.read(given);
      inputs.push_back(formula.evaluate(arrange, select(looks, own, formula.real(0)), layout));
    } else if (starts_aligned(given) && same_order(given.layout(), layout)) {
      inputs.push_back(view_as(arrange, given, layout));
    } else {
      inputs.push_back(copy(arrange, given, layout));
    }
    const Call call("gradient", {given}, back.where);
    const bool of_bias = op.bias && back.wanted[3];
    const Signature own = gradient_signature(call, signature, of_bias);
    const bool spreads = of_bias && own.inputs[3].shape != inputs[3].shape();
    if (spreads) {
      inputs[3] =
          copy(arrange, broadcast_to(inputs[3], own.inputs[3].shape, back.where), own.inputs[3]);
    }
    std::vector<Tensor> found =
        call.apply(make_op(FusedAttentionGradient{op}), inputs, own.outputs);
    if (spreads) found[3] = sum(found[3], {.axes = {0}, .keep_axes = true}, back.where);
    return found;
  };
}

std::string refusal_of_cudnn(const Call& call, const FusedAttention& op, const Signature& signature,
                             bool needs_gradient, bool of_bias) {
  if constexpr (kCudaBuilt) {
    if (const Device& device = call.device(); device.id().kind == DeviceKind::cuda) {
      std::string refusal = op.refusal_on_cuda(device, signature);
      if (!refusal.empty() || !needs_gradient) return refusal;
      return FusedAttentionGradient{op}.refusal_on_cuda(
          device, gradient_signature(call, signature, of_bias));
    }
  }
  return {};
}

// Each query keeps `kept` numbers for the gradient.
Signature signature_of(const Call& call, std::span<const Tensor> inputs, std::int64_t kept) {
  const Shape& query = inputs[0].shape();
  const Shape result{query[0], query[1], query[2], inputs[2].shape()[3]};
  Signature signature{
      .outputs = {heads_within_positions(call, result, inputs[0].dtype()),
                  dense_layout(call, {query[0], query[1], query[2], kept}, DType::float32)}};
  for (const Tensor& input : inputs) signature.inputs.push_back(input.layout());
  return signature;
}

Tensor fused_on_cpu(const Call& call, const FusedAttention& op, const AttentionOperands& in) {
  std::vector inputs{in.query, in.key, in.value};
  if (op.bias) inputs.push_back(broadcast_to(in.bias, in.scores_shape(), call.label().where));
  const Signature signature = signature_of(call, inputs, 2);
  return in.where_looking(
      call.apply(make_op(op), inputs, signature.outputs, rule_of(op, signature)).front(),
      call.label().where);
}

std::int64_t up_to_packs(std::int64_t size) {
  return -size & (kPack - 1);
}

// The query, the key, the value and any bias. Zeros fill the heads up to whole packs, and a gap the
// rows of a bias. Its gradient has no gaps, so there they become keys that nothing looks at. So
// they do with any dropout, whose draws follow the number of keys.
std::vector<Tensor> cudnn_inputs(const AttentionOperands& in, SourceLine where) {
  const Shape scores = in.scores_shape();
  const std::int64_t gap = in.bias.defined() ? up_to_packs(scores[3]) : 0;
  const auto filled = [&](const Tensor& x, std::int64_t rows) {
    const std::int64_t columns = up_to_packs(x.shape()[3]);
    return for_cudnn(rows + columns == 0 ? x : pad(x, {0, columns, 0, rows}, 0, where), where);
  };
  const std::int64_t keys = is_learned(in.bias) || in.dropout > 0 ? gap : 0;
  std::vector inputs{filled(in.query, 0), filled(in.key, keys), filled(in.value, keys)};
  if (!in.bias.defined()) return inputs;
  const Call narrow("bias", {in.bias}, where);
  const Shape shape{in.bias.shape()[0], in.bias.shape()[1], scores[2], scores[3]};
  Formula formula;
  const Value given = formula.read(in.bias);
  const Value lowest = formula.real(kLowestBias);
  Tensor bias = formula.evaluate(narrow, select(given < lowest, lowest, given),
                                 dense_layout(narrow, shape, in.query.dtype()));
  if (gap > 0) bias = pad(bias, {0, gap}, kLowestBias, where);
  inputs.push_back(keys == gap ? bias : slice(bias, 3, 0, scores[3], where));
  return inputs;
}

// Of the scores that are not behind a causal mask.
double score_count(const FusedAttention& op, const Signature& signature) {
  const Shape& query = signature.inputs[0].shape;
  const auto queries = static_cast<double>(query[2]);
  const auto keys = static_cast<double>(signature.inputs[1].shape[2]);
  const double side = std::min(queries, keys);
  const double beyond = op.window > 0 ? std::max(side - static_cast<double>(op.window), 0.0) : 0;
  const double per_head =
      op.causal ? (side * (side + 1) - beyond * (beyond + 1)) / 2 + (queries - side) * keys
                : queries * keys;
  return static_cast<double>(query[0] * query[1]) * per_head;
}

}  // namespace

double FusedAttention::flops(const Signature& signature) const {
  const std::int64_t widths = signature.inputs[0].shape[3] + signature.inputs[2].shape[3];
  return 2 * score_count(*this, signature) * static_cast<double>(widths);
}

// The scores again, and a gradient for each operand of the two products.
double FusedAttentionGradient::flops(const Signature& signature) const {
  const std::int64_t widths = 3 * signature.inputs[0].shape[3] + 2 * signature.inputs[2].shape[3];
  return 2 * score_count(forward, signature) * static_cast<double>(widths);
}

bool FusedAttentionGradient::takes(const Device& device, const Signature& signature) const {
  // Only the gradients of the query, the key and the value may move.
  const std::size_t result = signature.inputs.size() - 3;
  if (signature.outputs.size() > 3 && !signature.outputs[3].is_dense()) return false;
  if (!signature.inputs[result + 1].is_dense()) return false;
  if (!runtime::target_of(device).is_gpu) return true;
  const auto has_whole_packs = [](const Layout& layout) {
    return layout.strides[3] == 1 && std::all_of(layout.strides.begin(), layout.strides.end() - 1,
                                                 [](auto stride) { return stride % kPack == 0; });
  };
  if (!signature.aligned || !std::ranges::all_of(signature.outputs, has_whole_packs)) return false;
  if constexpr (kCudaBuilt) {
    if (device.id().kind == DeviceKind::cuda) return refusal_on_cuda(device, signature).empty();
  }
  return true;
}

Tensor AttentionOperands::where_looking(const Tensor& result, SourceLine line) const {
  return looks.defined() ? where(looks, {result, line}, {0, line}) : result;
}

Layout heads_within_positions(const Call& call, const Shape& shape, DType dtype) {
  Layout layout = dense_layout(call, {shape[0], shape[2], shape[1], shape[3]}, dtype);
  layout.shape = shape;
  std::swap(layout.strides[1], layout.strides[2]);
  return layout;
}

std::variant<Tensor, std::string> fused_attention(const Call& call,
                                                  const AttentionOperands& operands) {
  const Device& device = call.device();
  const SourceLine where = call.label().where;
  const std::int64_t width = operands.value.shape()[3];
  if (operands.query.layout().element_count() == 0 || width == 0 || operands.key.shape()[2] < 2) {
    return "it has nothing to weigh";
  }
  // With dropout, tracking the query, key or value must not change the kernel and so the draws.
  const bool of_bias = is_learned(operands.bias);
  const bool needs_gradient =
      of_bias || operands.dropout > 0 ||
      runtime::any_tracked(std::array{operands.query, operands.key, operands.value});
  const bool on_gpu = runtime::target_of(device).is_gpu;
  const std::string_view refusal =
      on_gpu ? refusal_of_gpu(operands, needs_gradient) : refusal_of_cpu(operands);
  if (!refusal.empty()) return std::string(refusal);

  const FusedAttention op{.causal = operands.causal,
                          .window = operands.window,
                          .bias = operands.bias.defined(),
                          .scale = static_cast<float>(operands.scale),
                          .dropout = static_cast<float>(operands.dropout),
                          .has_blind = on_gpu && operands.looks.defined()};
  if (!on_gpu) return fused_on_cpu(call, op, operands);

  std::vector<Tensor> inputs = cudnn_inputs(operands, where);
  Signature signature = signature_of(call, inputs, 1);
  if (op.dropout > 0) signature.inputs.insert(signature.inputs.end(), 2, seed_layout());
  std::string of_cudnn =
      call.guard([&] { return refusal_of_cudnn(call, op, signature, needs_gradient, of_bias); });
  if (!of_cudnn.empty()) return of_cudnn;
  if (op.dropout > 0) {
    const std::array<Tensor, 2> draw = next_seed_and_offset(device, where);
    inputs.insert(inputs.end(), draw.begin(), draw.end());
  }
  if (op.has_blind) {
    inputs.push_back(broadcast_to(operands.looks, signature.outputs[1].shape, where));
  }
  const Tensor result =
      call.apply(make_op(op), inputs, signature.outputs, rule_of(op, signature)).front();
  return result.shape()[3] == width ? result : slice(result, 3, 0, width, where);
}

}  // namespace reprise::ops
