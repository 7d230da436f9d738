#include "tests/ops/cases.h"

#include "reprise/ops/norms.h"
#include "tests/ops/norms/reference.h"

namespace reprise::test {
namespace {

/// Which parameters follow `x` among the inputs.
struct Parameters {
  bool weight = true;
  bool bias = true;

  [[nodiscard]] std::vector<Input> inputs(const Shape& x, const Shape& each) const {
    std::vector<Input> result{{x, -1, 3}};
    if (weight) result.push_back({each, 0.5, 2});
    if (bias) result.push_back({each});
    return result;
  }
  [[nodiscard]] Tensor weight_of(In in) const { return weight ? in[1] : Tensor(); }
  [[nodiscard]] Tensor bias_of(In in) const { return bias ? in[weight ? 2 : 1] : Tensor(); }
  [[nodiscard]] Array apply(const Array& normalized, const Sets& sets, Ref in) const {
    const std::size_t bias_index = weight ? 2 : 1;
    return scale_and_shift(normalized, sets, weight ? &in[1] : nullptr,
                           bias ? &in[bias_index] : nullptr);
  }
};

constexpr Parameters kNone{.weight = false, .bias = false};
constexpr Parameters kWeight{.bias = false};
constexpr Parameters kBias{.weight = false};

OpCase training_case(const Shape& shape, Parameters has = {}) {
  return {"batch_norm in training of " + to_string(shape), has.inputs(shape, {shape[1]}),
          [=](In in) {
            return batch_norm(in[0], {}, {}, has.weight_of(in), has.bias_of(in),
                              {.training = true});
          },
          [=](Ref in) {
            const Sets channels = Sets::channels(shape);
            return has.apply(Moments::of(in[0], channels).normalize(in[0]), channels, in);
          }};
}

OpCase inference_case(const Shape& shape, Parameters has = {}) {
  std::vector<Input> inputs = has.inputs(shape, {shape[1]});
  const std::size_t mean = inputs.size();
  inputs.push_back({{shape[1]}, -1, 1, DType::float32});
  inputs.push_back({{shape[1]}, 0.5, 2, DType::float32});
  return {"batch_norm in inference of " + to_string(shape), inputs,
          [=](In in) {
            return batch_norm(in[0], in[mean], in.back(), has.weight_of(in), has.bias_of(in),
                              {.epsilon = 0.25});
          },
          [=](Ref in) {
            const Moments running{Sets::channels(shape), in[mean].values, in.back().values};
            return has.apply(running.normalize(in[0], 0.25), running.sets, in);
          }};
}

OpCase layer_case(const Shape& shape, Parameters has = {}, int axes = 1) {
  const Sets columns = Sets::columns(shape, axes);
  return {
      "layer_norm of " + to_string(shape),
      has.inputs(shape, Shape(std::span(shape.end() - axes, shape.end()))),
      [=](In in) { return layer_norm(in[0], has.weight_of(in), has.bias_of(in), {.axes = axes}); },
      [=](Ref in) {
        const Moments moments = Moments::of(in[0], Sets::rows(shape, columns.count));
        return has.apply(moments.normalize(in[0]), columns, in);
      }};
}

OpCase rms_case(const Shape& shape, Parameters has = kWeight) {
  return {"rms_norm of " + to_string(shape), has.inputs(shape, {shape[-1]}),
          [=](In in) { return rms_norm(in[0], has.weight_of(in), {.epsilon = 0.25}); },
          [=](Ref in) {
            const Moments moments = Moments::of(in[0], Sets::rows(shape, shape[-1]), false);
            return has.apply(moments.normalize(in[0], 0.25), Sets::columns(shape), in);
          }};
}

OpCase group_case(const Shape& shape, int groups, Parameters has = {}) {
  return {"group_norm of " + to_string(shape), has.inputs(shape, {shape[1]}),
          [=](In in) { return group_norm(in[0], groups, has.weight_of(in), has.bias_of(in)); },
          [=](Ref in) {
            const Sets sets = Sets::rows(shape, Sets::size_from(shape, 1) / groups);
            return has.apply(Moments::of(in[0], sets).normalize(in[0]), Sets::channels(shape), in);
          }};
}

std::vector<OpCase> cases() {
  return {
      training_case({3, 5, 2, 3}),
      training_case({4, 16, 3, 3}, kWeight),
      training_case({9, 8, 2}, kBias),
      training_case({37, 264}),
      training_case({600, 40}, kNone),
      training_case({0, 8}),
      training_case({4, 0}),
      inference_case({2, 8, 3, 3}),
      inference_case({1, 5}, kNone),
      layer_case({5, 7}),
      layer_case({2, 3, 4, 6}, {}, 2),
      layer_case({20}, kBias),
      layer_case({19, 384}),
      layer_case({9, 768}, kWeight),
      layer_case({3, 2051}, kNone),
      layer_case({2, 4100}),
      layer_case({0, 8}),
      layer_case({3, 0}),
      rms_case({5, 7}, kNone),
      rms_case({9, 768}),
      rms_case({2, 4099}),
      group_case({2, 6, 3, 3}, 3),
      group_case({2, 6, 4, 5}, 2, kWeight),
      group_case({2, 4, 5}, 4, kBias),
      group_case({1, 4, 3, 2741}, 2),
      group_case({2, 2, 8209}, 1, kNone),
      group_case({3, 8}, 2, kNone),
      group_case({0, 4}, 2),
  };
}

REPRISE_OP_CASES(Norms, cases);

}  // namespace
}  // namespace reprise::test
