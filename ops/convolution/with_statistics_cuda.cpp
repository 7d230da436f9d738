#include <algorithm>
#include <optional>
#include <utility>

#include "ops/convolution/cudnn.h"
#include "ops/convolution/generated.h"
#include "ops/convolution/with_statistics.h"
#include "ops/libraries/cuda_tuning.h"

namespace reprise::ops {
namespace {

Signature of_statistics(Signature signature) {
  signature.inputs.erase(signature.inputs.begin());
  signature.inputs.front() = signature.outputs.back();
  signature.outputs.pop_back();
  return signature;
}

ConvolutionProblem problem_of(const ConvolutionWithStatistics& op, const Signature& signature) {
  return ConvolutionProblem::of(op.convolution,
                                ConvolutionWithStatistics::of_convolution(signature));
}

std::optional<GeneratedConvolution> design_of(const ConvolutionWithStatistics& op,
                                              const Device& device, const Signature& signature) {
  return GeneratedConvolution::with_statistics(problem_of(op, signature), signature.aligned,
                                               device.properties().processors);
}

// The kernels of the two ops take turns with the workspace.
Kernel in_turn(const Kernel& convolution, const Kernel& statistics) {
  const auto both = [convolution, statistics](const Launch& whole) {
    const std::span result = whole.outputs.last(1);
    convolution.launch({whole.stream, whole.inputs.first(2), result, whole.workspace, whole.early});
    statistics.launch({whole.stream, result, whole.outputs.first(whole.outputs.size() - 1),
                       whole.workspace, whole.early});
  };
  return {.launch = both,
          .workspace_bytes = std::max(convolution.workspace_bytes, statistics.workspace_bytes),
          .slow_path = convolution.slow_path};
}

}  // namespace

Kernel ConvolutionWithStatistics::unfused(const Device& device, const Signature& signature) const {
  return in_turn(convolution.cuda(device, of_convolution(signature)),
                 statistics.cuda(device, of_statistics(signature)));
}

std::vector<Kernel> ConvolutionWithStatistics::own_kernels(const Device& device,
                                                           const Signature& signature) const {
  const std::optional<GeneratedConvolution> design = design_of(*this, device, signature);
  if (!design) return {};
  return {in_turn(
      design->kernel(device, problem_of(*this, signature)),
      statistics.from_shifted_sums(device, of_statistics(signature), design->geometry.parts))};
}

Kernel ConvolutionWithStatistics::cuda(const Device& device, const Signature& signature) const {
  std::vector kernels = own_kernels(device, signature);
  kernels.insert(kernels.begin(), unfused(device, signature));
  const ConvolutionProblem problem = problem_of(*this, signature);
  const std::string key = problem.description() + ", and its statistics apart or within";
  const Contest contest{.key = key, .job = job_of("with statistics", problem)};
  return kernels[fastest_of(device, signature, contest, kernels)];
}

std::vector<std::string> ConvolutionWithStatistics::sources(const Device& device,
                                                            const Signature& signature) const {
  std::vector<std::string> all = convolution.sources(device, of_convolution(signature));
  if (auto design = design_of(*this, device, signature)) all.push_back(std::move(design->source));
  return all;
}

}  // namespace reprise::ops
