// Chooses between one kernel for a matmul and its prologue, and a kernel for each.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <utility>
#include <vector>

#include "base/layout.h"
#include "ops/epilogue/frames.h"
#include "ops/epilogue/matmul_with_prologue.h"
#include "ops/libraries/cuda_tuning.h"

namespace reprise::ops {
namespace {

using Launcher = std::function<void(const Launch&)>;

// `kernel` is the matmul's. `wrap` makes a launcher of the whole op from one of its own.
Kernel wrapped(Kernel kernel, const MatmulWithPrologue& op, const Signature& signature,
               const std::function<Launcher(Launcher)>& wrap) {
  kernel.launch = wrap(std::move(kernel.launch));
  if (!kernel.stages) return kernel;
  auto& [first, second, is_late] = *kernel.stages;
  first = wrap(std::move(first));
  second = [own = std::move(second), count = op.matmul_outputs](const Launch& whole) {
    own({whole.stream, {}, whole.outputs.first(count), whole.workspace, whole.early});
  };
  is_late.resize(signature.outputs.size());
  return kernel;
}

StagedWork work_of(const MatmulWithPrologue& op, const Signature& signature) {
  StagedWork work = StagedWork::of(op.matmul, op.of_matmul(signature));
  work.prologue = {.expression = op.prologue.expression,
                   .maps = op.prologue.maps(op.of_prologue(signature)),
                   .copied_inputs = op.copied_inputs(signature),
                   .keeps_left = op.keeps_left};
  return work;
}

std::vector<FramedKernel> frames_of(const MatmulWithPrologue& op, const Device& device,
                                    const Signature& signature) {
  if (!op.may_pay(device, signature)) return {};
  return hopper_kernels(work_of(op, signature), device.properties().processors);
}

}  // namespace

Kernel MatmulWithPrologue::unfused(const Device& device, const Signature& signature) const {
  Kernel kernel = matmul.cuda(device, of_matmul(signature));
  const std::size_t offset = align_up(kernel.workspace_bytes, kBlockAlignment);
  if (!keeps_left) kernel.workspace_bytes = offset + left.extent_bytes();
  const Kernel before = prologue.cuda(device, of_prologue(signature));
  return wrapped(std::move(kernel), *this, signature, [&](Launcher multiply) {
    return [before, multiply = std::move(multiply), offset, is_kept = keeps_left,
            reads = matmul_inputs, writes = matmul_outputs](const Launch& whole) {
      std::vector outputs(whole.outputs.begin() + static_cast<std::ptrdiff_t>(writes),
                          whole.outputs.end());
      if (!is_kept) outputs.push_back(static_cast<std::byte*>(whole.workspace) + offset);
      before.launch({whole.stream, whole.inputs.subspan(reads), outputs, nullptr, whole.early});
      std::vector inputs{outputs.back()};
      std::ranges::copy(whole.inputs.first(reads), std::back_inserter(inputs));
      multiply({whole.stream, inputs, whole.outputs.first(writes), whole.workspace, whole.early});
    };
  });
}

std::vector<Kernel> MatmulWithPrologue::own_kernels(const Device& device,
                                                    const Signature& signature) const {
  const auto wrap = [&](Launcher multiply) {
    return [multiply = std::move(multiply), writes = matmul_outputs](const Launch& whole) {
      std::vector<void*> inputs{nullptr};
      std::ranges::copy(whole.inputs, std::back_inserter(inputs));
      std::ranges::copy(whole.outputs.subspan(writes), std::back_inserter(inputs));
      multiply({whole.stream, inputs, whole.outputs.first(writes), whole.workspace, whole.early});
    };
  };
  std::vector<Kernel> kernels;
  for (const FramedKernel& framed : frames_of(*this, device, signature)) {
    const Kernel own =
        framed.kernel(matmul, device, of_matmul(signature), work_of(*this, signature));
    kernels.push_back(wrapped(own, *this, signature, wrap));
  }
  return kernels;
}

Kernel MatmulWithPrologue::cuda(const Device& device, const Signature& signature) const {
  std::vector kernels = own_kernels(device, signature);
  kernels.insert(kernels.begin(), unfused(device, signature));
  const SizedJob job = work_of(*this, signature).job(detail());
  const std::string key = fmt::format("{}, of sizes {}", job.family, fmt::join(job.sizes, " "));
  return kernels[fastest_of(device, signature, {.key = key, .job = job}, kernels)];
}

std::vector<std::string> MatmulWithPrologue::sources(const Device& device,
                                                     const Signature& signature) const {
  std::vector<std::string> all = matmul.sources(device, of_matmul(signature));
  std::ranges::move(prologue.sources(device, of_prologue(signature)), std::back_inserter(all));
  for (FramedKernel& framed : frames_of(*this, device, signature)) {
    all.push_back(std::move(framed.source));
  }
  return all;
}

}  // namespace reprise::ops
