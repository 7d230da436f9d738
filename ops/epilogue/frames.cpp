#include "ops/epilogue/frames.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;
using OutputKind = Expression::Output::Kind;

constexpr const char* kMatmulKernelName = "reprise_matmul";

// From a matrix and a row near it to the partials that `BatchStatistics::from_shifted_sums` takes.
Elementwise shifted_sums(const Layout& product) {
  return {.expression = {.inputs = {product.dtype, product.dtype},
                         .constants = {{.real = 1}},
                         .instructions = {{.kind = Kind::load},
                                          {.kind = Kind::load, .operands = {1}},
                                          {.kind = Kind::constant},
                                          {.function = Function::subtract, .operands = {0, 1}},
                                          {.function = Function::multiply, .operands = {3, 3}}},
                         .outputs = {{.value = 2, .kind = OutputKind::column_sum},
                                     {.value = 1, .kind = OutputKind::column_max},
                                     {.value = 3, .kind = OutputKind::column_sum},
                                     {.value = 4, .kind = OutputKind::column_sum}}},
          .space = IterationSpace::of_rows(product.shape, 1)};
}

// A frame stages the sum of two products in the place of the first.
void zero_last_inputs(Expression& code, int count) {
  code.inputs.resize(code.inputs.size() - count);
  for (Instruction& instruction : code.instructions) {
    if (instruction.kind != Kind::load || instruction.operands[0] < std::ssize(code.inputs)) {
      continue;
    }
    instruction = {.kind = Kind::constant, .operands = {static_cast<int>(code.constants.size())}};
  }
  code.constants.emplace_back();
}

std::string dtypes_of(const Expression& code) {
  std::string text;
  for (std::size_t operand = 0; operand < code.inputs.size() + code.outputs.size(); ++operand) {
    text += fmt::format(" {}", to_string(code.dtype_of(operand)));
  }
  return text;
}

}  // namespace

StagedWork StagedWork::of(const FusedMatmul& op, const Signature& signature) {
  StagedWork work{.problems = op.problems(signature), .segments = op.segments};
  Signature own = op.of_epilogue(signature);
  Elementwise whole;
  if (const auto* const elementwise = std::get_if<Elementwise>(&op.epilogue)) {
    whole = *elementwise;
    work.staged_inputs = op.segments;
    if (work.problems.size() > 1) {
      zero_last_inputs(whole.expression, op.segments);
      own.inputs.resize(whole.expression.inputs.size());
    }
  } else {
    const Layout product = op.of_matmuls(signature)[0].outputs[0];
    const Layout row = Layout::dense({product.shape[1]}, product.dtype);
    whole = shifted_sums(product);
    own = {.inputs = {product, row}, .outputs = {whole.expression.outputs.size(), row}};
    work.staged_inputs = 2;
  }
  Expression& code = whole.expression;
  for (int segment = 0; op.keeps_product && segment < op.segments; ++segment) {
    const auto input = static_cast<int>(code.inputs.size() - work.staged_inputs) + segment;
    code.outputs.push_back(
        {.value = static_cast<int>(code.instructions.size()), .dtype = op.segment.dtype});
    code.instructions.push_back({.kind = Kind::load, .operands = {input}});
    own.outputs.push_back(own.inputs[input]);
  }
  work.maps = whole.maps(own);
  work.expression = std::move(code);
  return work;
}

SizedJob StagedWork::job(std::string_view detail) const {
  const auto order_of = [](const Matrix& matrix) { return matrix.by_columns ? "columns" : "rows"; };
  SizedJob job{.sizes = {problems[0].m, problems[0].n}, .most_changes = 1};
  for (const MatmulProblem& p : problems) {
    job.family +=
        fmt::format("matmul of {} by {}, bias {}, ", order_of(p.a), order_of(p.b), p.bias);
    job.sizes.push_back(p.k);
  }
  job.family +=
      fmt::format("in {} segments, with {} on{}", segments, detail, dtypes_of(expression));
  if (prologue) {
    job.family +=
        fmt::format(" after{}, kept {}", dtypes_of(prologue->expression), prologue->keeps_left);
  }
  return job;
}

std::string StagedWork::definitions() const {
  return fmt::format("#define REPRISE_PRODUCT {}\nconstexpr int kSegments = {};\n",
                     to_string(problems[0].dtype), segments);
}

Kernel FramedKernel::kernel(const FusedMatmul& op, const Device& device, const Signature& signature,
                            const StagedWork& work) const {
  const auto* const statistics = std::get_if<norm::BatchStatistics>(&op.epilogue);
  const CompiledKernel compiled(device, source, kMatmulKernelName);
  compiled.allow_shared_bytes(grid.shape.shared_bytes);
  Stage::Grid own = grid;
  own.leaves_partials = grid.parts > 1 || statistics != nullptr;
  Stage stage(compiled, work.expression, work.maps, own);

  const int copies = op.keeps_product ? op.segments : 0;
  const auto first = [stage, copies, in_frame = launch, skipped = op.matmul_inputs(),
                      others = work.expression.inputs.size() - work.staged_inputs,
                      count = work.expression.outputs.size(), has_operands = statistics == nullptr,
                      segment_bytes = work.problems[0].n / op.segments *
                                      size_bytes(op.segment.dtype)](const Launch& whole) mutable {
    std::array<void*, kMaxOperands> outputs{};
    if (has_operands) std::ranges::copy(whole.outputs, outputs.begin());
    for (int i = 0; i < copies; ++i) {
      outputs.at(count - copies + i) =
          static_cast<std::byte*>(whole.outputs.back()) + i * segment_bytes;
    }
    in_frame(whole, stage,
             {.stream = whole.stream,
              .inputs = whole.inputs.subspan(skipped, others),
              .outputs = std::span(outputs).first(count),
              .workspace = whole.workspace,
              .early = whole.early});
  };
  if (statistics == nullptr) {
    Kernel kernel = stage.with_parts_added(device, source, first);
    if (kernel.stages) kernel.stages->is_late.resize(signature.outputs.size());
    return kernel;
  }
  const Kernel finish =
      statistics->from_shifted_sums(device, op.of_epilogue(signature), grid.parts);
  const auto both = [first = first, finish](const Launch& whole) mutable {
    first(whole);
    finish.launch({.stream = whole.stream,
                   .inputs = {},
                   .outputs = whole.outputs.first(whole.outputs.size() - 1),
                   .workspace = whole.workspace,
                   .early = whole.early});
  };
  return {.launch = both, .workspace_bytes = stage.partials_bytes()};
}

}  // namespace reprise::ops
