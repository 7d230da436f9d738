// Chooses between a generated kernel and cuDNN's.

#include <algorithm>
#include <optional>
#include <vector>

#include "backends/cuda/lost_context.h"
#include "base/log.h"
#include "ops/convolution/cudnn.h"
#include "ops/convolution/generated.h"
#include "ops/libraries/cuda_tuning.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

// In channels of a group. From the first on cuDNN may beat a generated kernel, and below the second
// it fills a small part of its tiles.
constexpr std::int64_t kLeastContestedGroup = 8;
constexpr std::int64_t kLeastFullGroup = 16;

// The channels of a group, on the side that has more.
std::int64_t group_width(const ConvolutionProblem& problem) {
  const ConvolutionProblem::Axes& filter = problem.shape(Role::filter);
  return std::max(filter[0] / problem.op.sweep.groups, filter[1]);
}

std::optional<GeneratedConvolution> generated_for(const Device& device,
                                                  const ConvolutionProblem& problem,
                                                  const Signature& signature) {
  if (problem.is_empty()) return std::nullopt;
  return GeneratedConvolution::of(problem, signature.aligned, device.properties().processors);
}

}  // namespace

std::vector<std::string> Convolution::sources(const Device& device,
                                              const Signature& signature) const {
  const auto generated = generated_for(device, ConvolutionProblem::of(*this, signature), signature);
  return generated ? std::vector{generated->source} : std::vector<std::string>();
}

Kernel Convolution::cuda(const Device& device, const Signature& signature) const {
  const auto problem = ConvolutionProblem::of(*this, signature);
  if (problem.is_empty()) return problem.zeros();
  const std::int64_t width = group_width(problem);
  const std::optional<GeneratedConvolution> generated = generated_for(device, problem, signature);
  if (!generated) {
    Kernel kernel = from_cudnn(device, problem, signature);
    if (sweep.groups > 1 && width < kLeastFullGroup) {
      kernel.slow_path =
          "cuDNN runs narrow groups, since no generated kernel takes their width, "
          "filter or stride";
    }
    return kernel;
  }
  std::vector kernels{generated->kernel(device, problem)};
  if (!signature.tune || width < kLeastContestedGroup) return kernels.front();
  try {
    kernels.push_back(from_cudnn(device, problem, signature));
  } catch (const BackendError& error) {
    cuda::check_not_lost("cuDNN's planning");
    VLOG(kLogAlgorithms) << "the generated convolution has no rival: " << error.what();
    return kernels.front();
  }
  const std::string key = cudnn_key(device, problem) + ", or generated";
  const Contest contest{.key = key, .job = job_of("generated", problem)};
  return kernels[fastest_of(device, signature, contest, kernels)];
}

}  // namespace reprise::ops
