// Chooses between the kernels of Reprise's own for a fused matmul, and the two ops.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "device/device_state.h"
#include "ops/epilogue/frames.h"
#include "ops/epilogue/fused_matmul.h"
#include "ops/libraries/cuda_tuning.h"

namespace reprise::ops {
namespace {

std::vector<FramedKernel> frames_for(const Device& device, const StagedWork& work) {
  const DeviceProperties& gpu = device.properties();
  if (suits_small_tiles(device, work.problems, work.segments)) {
    return small_tile_kernels(work, gpu.compute_major >= 9);
  }
  if (!suits_hopper(device, work.problems, work.segments)) return {};
  return hopper_kernels(work, gpu.processors);
}

}  // namespace

std::vector<Kernel> FusedMatmul::own_kernels(const Device& device,
                                             const Signature& signature) const {
  const StagedWork work = StagedWork::of(*this, signature);
  std::vector<Kernel> kernels;
  for (const FramedKernel& framed : frames_for(device, work)) {
    kernels.push_back(framed.kernel(*this, device, signature, work));
  }
  return kernels;
}

Kernel FusedMatmul::cuda(const Device& device, const Signature& signature) const {
  const StagedWork work = StagedWork::of(*this, signature);
  const std::vector<FramedKernel> frames = frames_for(device, work);
  if (!signature.tune || frames.empty()) return unfused(device, signature);
  const auto candidate = [&](std::size_t number) {
    return number == 0 ? unfused(device, signature)
                       : frames[number - 1].kernel(*this, device, signature, work);
  };
  // A plan runs the last step of column sums beside the next nodes.
  const auto first_stage = [&](std::size_t number) {
    Kernel kernel = candidate(number);
    if (kernel.stages) kernel.launch = kernel.stages->first;
    return kernel;
  };
  const SizedJob job = work.job(detail());
  std::string key = fmt::format("{}, of sizes {}, apart", job.family, fmt::join(job.sizes, " "));
  for (const FramedKernel& frame : frames) key += " or in " + frame.name;
  const Contest contest{.key = key,
                        .job = job,
                        .count = frames.size() + 1,
                        .candidate = first_stage,
                        .name = [&](std::size_t number) { return frames[number - 1].name; }};
  return candidate(fastest_of(device, signature, contest));
}

std::vector<std::string> FusedMatmul::sources(const Device& device,
                                              const Signature& signature) const {
  std::vector<std::string> all;
  if (const auto* const op = std::get_if<Elementwise>(&epilogue)) {
    all = apart(*op).sources(device, of_epilogue(signature));
  }
  for (FramedKernel& framed : frames_for(device, StagedWork::of(*this, signature))) {
    all.push_back(std::move(framed.source));
  }
  return all;
}

}  // namespace reprise::ops
