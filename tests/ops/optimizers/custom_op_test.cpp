#include "reprise/custom_op.h"

#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Tensors = std::vector<Tensor>;

// Through a closure, which gradients could not pass.
Tensor opaque_copy(const Tensor& x) {
  const Tensor y = x.device().empty(x.shape());
  x.device().exec("kernel", {.reads = {x}, .writes = {y}}, [x, y](Context& context) {
    const auto count = static_cast<std::size_t>(x.layout().element_count());
    x.device().copy(std::as_writable_bytes(std::span(context.write(y), count)),
                    std::as_bytes(std::span(context.read(x), count)));
  });
  return y;
}

Tensors identity(std::span<const Tensor> inputs) {
  return {inputs[0]};
}

Tensor tracked(const Device& device) {
  return track_gradient(device.tensor(std::vector<float>{1, 2, 3}, {3}));
}

REPRISE_ON_EACH_DEVICE(CustomOps);

TEST_P(CustomOps, CarryGradientsPastClosuresEagerlyAndInReplay) {
  const Device device = open();
  const Tensor x = tracked(device);
  const auto body = [&] {
    const Scope scope("block");
    const Tensors outputs = custom_op(
        "square", {2 * x},
        [](std::span<const Tensor> in) { return Tensors{opaque_copy(in[0] * in[0])}; },
        [](const BackwardArguments& b) {
          return Tensors{2 * b.inputs[0] * opaque_copy(b.output_gradients[0])};
        });
    return gradients(sum(outputs[0]), {x})[0];
  };
  EXPECT_THAT(body().to_vector(), ElementsAre(8, 16, 24));
  Program program = device.record(body);
  EXPECT_THAT(program().to_vector(), ElementsAre(8, 16, 24));
  x.upload(std::vector<float>{3, 2, 1});
  EXPECT_THAT(program().to_vector(), ElementsAre(24, 16, 8));
  EXPECT_THAT(program.plan({}).text(), HasSubstr("block/square/kernel"));
}

TEST(CustomOp, GetsADenseGradientForEachFloatingOutput) {
  const Device device = Device::open("cpu");
  const Tensor x = tracked(device);
  BackwardArguments seen;
  const Tensors outputs = custom_op(
      "parts", {full(device, {3}, 5), x},
      [](std::span<const Tensor> in) {
        return Tensors{cast(in[1], DType::int32), in[1] + 1, in[0] * in[1]};
      },
      [&](const BackwardArguments& b) {
        seen = b;
        return Tensors{Tensor(), cast(b.inputs[0] * b.output_gradients[2], DType::bfloat16)};
      });
  EXPECT_THAT(gradients(sum(outputs[2]), {x})[0].to_vector(), ElementsAre(5, 5, 5));
  EXPECT_THAT(seen.wanted, ElementsAre(false, true));
  EXPECT_THAT(seen.outputs[1].to_vector(), ElementsAre(2, 3, 4));
  EXPECT_FALSE(seen.output_gradients[0].defined());
  EXPECT_THAT(seen.output_gradients[1].to_vector(), ElementsAre(0, 0, 0));
  EXPECT_TRUE(seen.output_gradients[2].layout().is_dense());
}

TEST(CustomOp, MayReturnItsInput) {
  const Tensor x = tracked(Device::open("cpu"));
  const Tensor y = custom_op("reverse", {x}, identity, [](const BackwardArguments& b) {
    return Tensors{-b.output_gradients[0]};
  })[0];
  EXPECT_NE(y.data(), x.data());
  EXPECT_THAT(gradients(sum(y * y), {x})[0].to_vector(), ElementsAre(-2, -4, -6));
}

TEST(CustomOpErrors, WrongGradientsNameTheOp) {
  const Device device = Device::open("cpu");
  const Tensor x = tracked(device);
  const auto giving = [&](const Tensors& wrong) {
    return [=] {
      const auto backward = [=](const BackwardArguments&) { return Tensors(wrong); };
      return gradients(sum(custom_op("mine", {x}, identity, backward)[0]), {x});
    };
  };
  const auto fails = [](const char* text) { return fails_with<InvalidArgument>("\"mine\"", text); };
  EXPECT_THAT(giving({x, x}), fails("returned 2 gradients"));
  EXPECT_THAT(giving({Tensor()}), fails("wanted, but undefined"));
  EXPECT_THAT(giving({device.zeros({4})}), fails("is float32[4]"));
  EXPECT_THAT(giving({device.zeros({3}, {.dtype = DType::int32})}), fails("is int32[3]"));
  EXPECT_THAT(giving({Device::open("cpu").zeros({3})}), fails("another device"));
}

TEST(CustomOpErrors, WrongInputsAndOutputsNameTheOp) {
  const Tensor x = tracked(Device::open("cpu"));
  const auto calling = [](const Tensors& inputs, const ForwardFunction& forward) {
    return [=] {
      return custom_op("mine", inputs, forward, [](const BackwardArguments&) { return Tensors{}; });
    };
  };
  const auto fails = [](const char* text) { return fails_with<InvalidArgument>("\"mine\"", text); };
  EXPECT_THAT(calling({}, identity), fails("no inputs"));
  EXPECT_THAT(calling({x, Tensor()}, identity), fails("input 1 is undefined"));
  EXPECT_THAT(calling({x}, nullptr), fails("needs a forward"));
  EXPECT_THAT(calling({x}, [](auto) { return Tensors{}; }), fails("no output"));
  EXPECT_THAT(calling({x}, [](auto) { return Tensors(1); }), fails("output 0 is undefined"));
  EXPECT_THAT(calling({x}, [&](auto) { return Tensors{opaque_copy(x)}; }), fails("tracked tensor"));
}

}  // namespace
}  // namespace reprise::test
