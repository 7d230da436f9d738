// Compiles generated kernels, which needs no GPU.

#include "ops/codegen/cuda_source.h"

#include <array>

#include "ops/codegen/compiler.h"
#include "ops/codegen/elementwise.h"
#include "ops/kernel/reciprocal.h"
#include "reprise/error.h"
#include "tests/support/errors.h"

namespace reprise::ops {
namespace {

using testing::HasSubstr;
using Kind = Instruction::Kind;

constexpr std::array kDTypes{DType::float32, DType::bfloat16, DType::float16, DType::int32,
                             DType::int64,   DType::uint8,    DType::boolean};

// Loads and stores each dtype, and passes its values through every kind of instruction and the
// first `functions`.
Elementwise everything(int functions = 1) {
  Expression expression{.constants = {{}}};
  std::array<int, 2> latest{};
  const auto append = [&](const Instruction& instruction) {
    latest[static_cast<int>(instruction.domain)] = static_cast<int>(expression.instructions.size());
    expression.instructions.push_back(instruction);
  };
  const auto latest_of = [&](Domain domain) { return latest[static_cast<int>(domain)]; };
  const auto store = [&](DType dtype) {
    expression.outputs.push_back({.value = latest_of(domain_of(dtype)), .dtype = dtype});
  };
  for (int input = 0; const DType dtype : kDTypes) {
    expression.inputs.push_back(dtype);
    append({.kind = Kind::load, .domain = domain_of(dtype), .operands = {input++}});
    store(dtype);
  }
  append({.kind = Kind::constant, .domain = Domain::real});
  append({.kind = Kind::constant, .domain = Domain::integer});
  append({.kind = Kind::uniform, .operands = {static_cast<int>(kDTypes.size()), 0}});
  expression.inputs.push_back(DType::int64);
  append({.kind = Kind::position, .domain = Domain::integer, .operands = {-1, 0}});
  for (int index = 0; index < functions; ++index) {
    const auto function = static_cast<Function>(index);
    const int operand = latest_of(traits_of(function).operands);
    append({.domain = traits_of(function).result,
            .function = function,
            .operands = {operand, operand, operand}});
  }
  store(DType::int64);
  return {expression};
}

GeneratedKernel generate(const Elementwise& op, const Shape& shape, const Strides& input_strides,
                         bool aligned = true) {
  Signature signature;
  for (const DType dtype : op.expression.inputs) {
    signature.inputs.push_back({.dtype = dtype, .shape = shape, .strides = input_strides});
  }
  for (const auto& output : op.expression.outputs) {
    signature.outputs.push_back(Layout::dense(shape, output.dtype));
  }
  return generate_kernel(op.expression, op.maps(signature), aligned, 132);
}

TEST(GeneratedKernels, EveryInstructionAndDTypeCompilesOnEveryPath) {
  struct Path {
    Shape shape;
    Strides strides;
    std::string_view access;
  };
  for (const Path& path :
       {Path{{1001}, {1}, "dense"}, Path{{5, 32}, {0, 1}, "packed"},
        Path{{5, 32}, {1, 0}, "repeated"}, Path{{3, 5, 7}, {1, 3, 15}, "strided"},
        Path{{3, 50, 700}, {1, 3, 150}, "transposed"}, Path{{2, 32}, {1LL << 31U, 1}, "packed"}}) {
    const GeneratedKernel kernel = generate(everything(), path.shape, path.strides);
    EXPECT_THAT(kernel.source, HasSubstr("load<uint8, Access::" + std::string(path.access)));
    EXPECT_THAT(compile_kernel(kernel.source, 90), HasSubstr(kGeneratedKernelName));
  }
}

TEST(GeneratedKernels, EveryFunctionCompiles) {
  EXPECT_FALSE(compile_kernel(generate(everything(kFunctionCount), {9}, {2}).source, 90).empty());
}

TEST(GeneratedKernels, IndexIn32BitsOnlyWhereEveryOffsetFits) {
  const Elementwise relu = Elementwise::relu(DType::float32);
  const auto narrow = HasSubstr("Index = unsigned;");
  EXPECT_THAT(generate(relu, {2, 8}, {(1LL << 31U) - 8, 1}).source, narrow);
  EXPECT_THAT(generate(relu, {2, 8}, {(1LL << 31U) - 4, 1}).source, testing::Not(narrow));
  EXPECT_THAT(generate(relu, {1LL << 28U, 8}, {0, 1}).source, testing::Not(narrow));
}

TEST(GeneratedKernels, AReciprocalDividesExactly) {
  constexpr std::int64_t kLargest = (1LL << 31U) - 1;
  for (const std::int64_t size :
       std::array<std::int64_t, 8>{1, 2, 3, 7, 768, 50257, (1 << 30) + 1, kLargest}) {
    const Reciprocal reciprocal = Reciprocal::of(size);
    const std::int64_t last = kLargest / size * size;
    for (const std::int64_t n : {size - 1, size, last - 1, last, kLargest}) {
      EXPECT_EQ(reciprocal.quotient(static_cast<std::uint32_t>(n)), n / size) << n << " / " << size;
    }
  }
}

TEST(GeneratedKernels, ChannelsLastOperandsAreOneRun) {
  const Layout image{.dtype = DType::bfloat16, .shape = {2, 3, 5, 7}, .strides = {105, 1, 21, 3}};
  const IndexMap map =
      Elementwise::relu(image.dtype).maps({.inputs = {image}, .outputs = {image}})[0];
  EXPECT_EQ(map.rank, 1);
  EXPECT_EQ(map.inner_stride(), 1);
}

TEST(GeneratedKernels, AGpuNewerThanTheToolkitGetsPtx) {
  const GeneratedKernel kernel = generate(Elementwise::relu(DType::bfloat16), {99}, {1});
  const std::string ptx = compile_kernel(kernel.source, 990);
  ASSERT_EQ(ptx.back(), '\0');
  EXPECT_THAT(ptx.data(), HasSubstr(std::string(".entry ") + kGeneratedKernelName));
}

// No GPU has these architectures, so each gets the PTX of the one before it.
TEST(GeneratedKernels, WaitForTheirPredecessorsFromSm90On) {
  const std::string source = generate(Elementwise::relu(DType::float32), {9}, {1}).source;
  const auto waits = HasSubstr("griddepcontrol.wait");
  EXPECT_THAT(compile_kernel(source, 81), testing::Not(waits));
  for (const int architecture : {91, 109, 129}) {
    EXPECT_THAT(compile_kernel(source, architecture), waits);
  }
}

TEST(GeneratedKernels, EveryFunctionCompilesToMachineCodeForAmpereAndBlackwell) {
  const std::string source = generate(everything(kFunctionCount), {9}, {2}).source;
  for (const int architecture : {80, 100, 120}) {
    EXPECT_TRUE(compile_kernel(source, architecture).starts_with("\177ELF")) << architecture;
  }
}

TEST(GeneratedKernels, OnlyWholeAlignedPacksAreMovedAtOnce) {
  const Elementwise relu = Elementwise::relu(DType::float32);
  EXPECT_EQ(generate(relu, {7, 13}, {13, 1}).tiling.width, 4);
  EXPECT_EQ(generate(relu, {7, 13}, {0, 0}).tiling.width, 4);
  EXPECT_EQ(generate(relu, {7, 12}, {16, 1}).tiling.width, 4);
  EXPECT_EQ(generate(Elementwise::relu(DType::bfloat16), {99}, {1}).tiling.width, 8);
  EXPECT_EQ(generate(relu, {7, 13}, {13, 1}, false).tiling.width, 1);
  EXPECT_EQ(generate(relu, {7, 13}, {16, 1}).tiling.width, 1);
  EXPECT_EQ(generate(relu, {7, 12}, {14, 1}).tiling.width, 2);
  EXPECT_EQ(generate(relu, {8}, {2}).tiling.width, 1);
}

TEST(GeneratedKernels, NewSizesAndNumbersNeedNoNewSource) {
  Elementwise other = everything();
  other.expression.constants[0] = {.integer = 5, .real = 0.5f};
  EXPECT_EQ(generate(everything(), {33}, {1}).source, generate(other, {1LL << 32U}, {1}).source);
}

TEST(GeneratedKernels, AFailureQuotesTheCompiler) {
  EXPECT_THAT([] { (void)compile_kernel("int x = missing;", 90); },
              test::fails_with<BackendError>("sm_90", "\"missing\" is undefined"));
}

}  // namespace
}  // namespace reprise::ops
