#include "ops/convolution/cudnn.h"

#include <cudnn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "base/layout.h"
#include "base/log.h"
#include "device/device_state.h"
#include "ops/kernel/cache.h"
#include "ops/libraries/cuda_tuning.h"
#include "ops/libraries/cudnn.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

// Room for an engine to pad or transpose every operand, and for a small problem's partial sums.
std::size_t workspace_limit(const ConvolutionProblem& problem) {
  std::size_t bytes = std::size_t{128} << 20U;
  for (const Role role : kRoles) bytes += 3 * problem.bytes(role);
  return bytes;
}

cudnn::Engines engines_for(const Device& device, const ConvolutionProblem& problem,
                           bool falls_back = false) {
  Signature signature;
  for (const Role role : kRoles) {
    (role == problem.op.computed ? signature.outputs : signature.inputs)
        .push_back({.dtype = problem.dtype,
                    .shape = Shape(problem.shape(role)),
                    .strides = Strides(problem.strides(role))});
  }
  const Sweep& sweep = problem.op.sweep;
  using Computed = cudnn::Convolution::Computed;
  constexpr std::array kComputed{Computed::image, Computed::filter, Computed::result};
  return {
      device,
      cudnn::Convolution{.computed = kComputed.at(static_cast<std::size_t>(problem.op.computed)),
                         .stride = sweep.stride,
                         .padding = sweep.padding,
                         .dilation = sweep.dilation,
                         .most_workspace_bytes = workspace_limit(problem),
                         .falls_back = falls_back},
      signature};
}

Kernel first_kernel(const Device& device, const ConvolutionProblem& problem) {
  std::string refusal;
  for (const bool falls_back : {false, true}) {
    cudnn::Engines engines = engines_for(device, problem, falls_back);
    if (std::optional<Kernel> kernel = engines.build_first()) return *std::move(kernel);
    refusal = engines.refusal();
  }
  throw BackendError(fmt::format(
      "none of cuDNN's candidates does {} in full precision{} and {} bytes of workspace: {}",
      problem.description(), device.impl().deterministic() ? ", a fixed order" : "",
      workspace_limit(problem), refusal));
}

// An engine that is compiled at run time would take seconds to try.
Kernel fastest_kernel(const Device& device, const ConvolutionProblem& problem,
                      const Signature& signature) {
  constexpr std::size_t kMostCandidates = 28;
  cudnn::Engines engines = engines_for(device, problem);
  std::vector<std::size_t> numbers = engines.precompiled();
  numbers.resize(std::min(numbers.size(), kMostCandidates));
  std::size_t tried = 0;
  const auto candidate = [&](std::size_t index) {
    ++tried;
    return engines.build(numbers[index]);
  };
  const std::string key = cudnn_key(device, problem) + ", of its precompiled engines";
  const auto name = [&](std::size_t index) { return engines.name(numbers[index]); };
  const std::optional<std::size_t> best = find_fastest(
      device, signature, {key, job_of("cuDNN's", problem), numbers.size(), candidate, name});
  // The winner would keep its rivals alive.
  if (tried > 1) engines = engines_for(device, problem);
  std::optional<Kernel> kernel = best ? engines.build(numbers[*best]) : std::nullopt;
  return kernel ? *std::move(kernel) : first_kernel(device, problem);
}

// Few engines take unaligned tensors, and those are slow. So these go through the workspace.
Kernel with_aligned_copies(const ConvolutionProblem& problem, const Kernel& inner) {
  const std::size_t first_offset = align_up(inner.workspace_bytes, kBlockAlignment);
  const auto run = [=](const Launch& launch) {
    const Role computed = problem.op.computed;
    std::size_t offset_bytes = first_offset;
    std::array<void*, 2> inputs{};
    void* output = nullptr;
    for (const Role role : kRoles) {
      void*& address = role == computed ? output : inputs.at(problem.op.input_of(role));
      address = problem.op.address(role, launch);
      if (runtime::misalignment_of(address) == 0) continue;
      void* const copy = static_cast<std::byte*>(launch.workspace) + offset_bytes;
      offset_bytes += align_up(problem.bytes(role), kBlockAlignment);
      if (role != computed) launch.stream.copy(copy, address, problem.bytes(role));
      address = copy;
    }
    inner.launch({.stream = launch.stream,
                  .inputs = inputs,
                  .outputs = {&output, 1},
                  .workspace = launch.workspace});
    if (output != launch.outputs[0]) {
      launch.stream.copy(launch.outputs[0], output, problem.bytes(computed));
    }
  };
  std::size_t bytes = first_offset;
  for (const Role role : kRoles) bytes += align_up(problem.bytes(role), kBlockAlignment);
  return {.launch = run, .workspace_bytes = bytes};
}

}  // namespace

std::string cudnn_key(const Device& device, const ConvolutionProblem& problem) {
  return fmt::format("cuDNN {} {}{}", cudnnGetVersion(), problem.description(),
                     device.impl().tf32() ? " in TF32" : "");
}

SizedJob job_of(std::string_view contest, const ConvolutionProblem& problem) {
  const auto [batch, channels, height, width] = problem.shape(Role::image);
  ConvolutionProblem any = problem;
  any.shapes.front() = {0, channels, 0, 0};
  return {.family = fmt::format("{}: {}", contest, any.description()),
          .sizes = {batch, height, width},
          .most_changes = 3};
}

Kernel from_cudnn(const Device& device, const ConvolutionProblem& problem,
                  const Signature& signature) {
  const auto kernel = Cache<std::pair<ConvolutionProblem, bool>, Kernel>::of(device).get(
      {problem, signature.tune}, kCachedConvolutions, [&] {
        Kernel chosen = signature.tune ? fastest_kernel(device, problem, signature)
                                       : first_kernel(device, problem);
        VLOG(kLogAlgorithms) << fmt::format("convolution, {}: cuDNN's, with {} bytes of workspace",
                                            problem.description(), chosen.workspace_bytes);
        return chosen;
      });
  return signature.aligned ? *kernel : with_aligned_copies(problem, *kernel);
}

}  // namespace reprise::ops
