// Chooses between the kernels of Reprise's own for a fused matmul, and the two ops.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "device/device_state.h"
#include "ops/epilogue/frames.h"
#include "ops/epilogue/fused_matmul.h"
#include "ops/kernel/cache.h"
#include "ops/libraries/cuda_tuning.h"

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

StagedWork work_of(const FusedMatmul& op, const Signature& signature) {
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

std::vector<FramedKernel> frames_for(const Device& device, const StagedWork& work) {
  const DeviceProperties& gpu = device.properties();
  if (suits_small_tiles(device, work.problems, work.segments)) {
    return small_tile_kernels(work, gpu.compute_major >= 9);
  }
  if (!suits_hopper(device, work.problems, work.segments)) return {};
  return hopper_kernels(work, gpu.processors);
}

Kernel kernel_of(const FusedMatmul& op, const Device& device, const Signature& signature,
                 const StagedWork& work, FramedKernel framed) {
  const auto* const statistics = std::get_if<norm::BatchStatistics>(&op.epilogue);
  const CompiledKernel compiled(device, framed.source, kMatmulKernelName);
  compiled.allow_shared_bytes(framed.grid.shape.shared_bytes);
  framed.grid.leaves_partials = framed.grid.parts > 1 || statistics != nullptr;
  Stage stage(compiled, work.expression, work.maps, framed.grid);

  const int copies = op.keeps_product ? op.segments : 0;
  const auto first = [stage, copies, launch = std::move(framed.launch),
                      skipped = op.matmul_inputs(), count = work.expression.outputs.size(),
                      has_operands = statistics == nullptr,
                      segment_bytes = work.problems[0].n / op.segments *
                                      size_bytes(op.segment.dtype)](const Launch& whole) mutable {
    std::array<void*, kMaxOperands> outputs{};
    if (has_operands) std::ranges::copy(whole.outputs, outputs.begin());
    for (int i = 0; i < copies; ++i) {
      outputs.at(count - copies + i) =
          static_cast<std::byte*>(whole.outputs.back()) + i * segment_bytes;
    }
    launch(whole, stage,
           {.stream = whole.stream,
            .inputs = whole.inputs.subspan(has_operands ? skipped : whole.inputs.size()),
            .outputs = std::span(outputs).first(count),
            .workspace = whole.workspace,
            .early = whole.early});
  };
  if (statistics == nullptr) {
    Kernel kernel = stage.with_parts_added(device, framed.source, first);
    if (kernel.stages) kernel.stages->is_late.resize(signature.outputs.size());
    return kernel;
  }
  const Kernel finish =
      statistics->from_shifted_sums(device, op.of_epilogue(signature), framed.grid.parts);
  const auto both = [first = first, finish](const Launch& launch) mutable {
    first(launch);
    finish.launch({.stream = launch.stream,
                   .inputs = {},
                   .outputs = launch.outputs.first(launch.outputs.size() - 1),
                   .workspace = launch.workspace,
                   .early = launch.early});
  };
  return {.launch = both, .workspace_bytes = stage.partials_bytes()};
}

struct Winner {
  std::size_t number = 0;
};

SizedJob job_of(const FusedMatmul& op, const StagedWork& work) {
  const auto order_of = [](const Matrix& matrix) { return matrix.by_columns ? "columns" : "rows"; };
  SizedJob job{.sizes = {work.problems[0].m, work.problems[0].n}, .most_changes = 1};
  for (const MatmulProblem& p : work.problems) {
    job.family +=
        fmt::format("matmul of {} by {}, bias {}, ", order_of(p.a), order_of(p.b), p.bias);
    job.sizes.push_back(p.k);
  }
  job.family += fmt::format("in {} segments, with {} on", op.segments, op.detail());
  for (std::size_t operand = 0; operand < work.maps.size(); ++operand) {
    job.family += fmt::format(" {}", to_string(work.expression.dtype_of(operand)));
  }
  return job;
}

}  // namespace

std::string StagedWork::definitions() const {
  return fmt::format("#define REPRISE_PRODUCT {}\nconstexpr int kSegments = {};\n",
                     to_string(problems[0].dtype), segments);
}

std::vector<Kernel> FusedMatmul::own_kernels(const Device& device,
                                             const Signature& signature) const {
  const StagedWork work = work_of(*this, signature);
  std::vector<Kernel> kernels;
  for (FramedKernel& framed : frames_for(device, work)) {
    kernels.push_back(kernel_of(*this, device, signature, work, std::move(framed)));
  }
  return kernels;
}

Kernel FusedMatmul::cuda(const Device& device, const Signature& signature) const {
  const StagedWork work = work_of(*this, signature);
  const std::vector<FramedKernel> frames = frames_for(device, work);
  if (!signature.tune || frames.empty()) return unfused(device, signature);
  const auto candidate = [&](std::size_t number) {
    return number == 0 ? unfused(device, signature)
                       : kernel_of(*this, device, signature, work, frames[number - 1]);
  };
  // A plan runs the last step of column sums beside the next nodes.
  const auto first_stage = [&](std::size_t number) {
    Kernel kernel = candidate(number);
    if (kernel.stages) kernel.launch = kernel.stages->first;
    return kernel;
  };
  const SizedJob job = job_of(*this, work);
  std::string key = fmt::format("{}, of sizes {}, apart", job.family, fmt::join(job.sizes, " "));
  for (const FramedKernel& frame : frames) key += " or in " + frame.name;
  const Contest contest{.key = key,
                        .job = job,
                        .count = frames.size() + 1,
                        .candidate = first_stage,
                        .name = [&](std::size_t number) { return frames[number - 1].name; }};
  const auto race = [&] { return Winner{find_fastest(device, signature, contest).value_or(0)}; };
  return candidate(Cache<std::string, Winner>::of(device).get(key, kCachedMatmuls, race)->number);
}

std::vector<std::string> FusedMatmul::sources(const Device& device,
                                              const Signature& signature) const {
  std::vector<std::string> all;
  if (const auto* const op = std::get_if<Elementwise>(&epilogue)) {
    all = apart(*op).sources(device, of_epilogue(signature));
  }
  for (FramedKernel& framed : frames_for(device, work_of(*this, signature))) {
    all.push_back(std::move(framed.source));
  }
  return all;
}

}  // namespace reprise::ops
