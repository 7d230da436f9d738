#include "ops/convolution/cudnn.h"

#include <cudnn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cuda/lost_context.h"
#include "backends/cuda/relaxed_capture.h"
#include "backends/cuda/stream.h"
#include "base/layout.h"
#include "base/log.h"
#include "ops/convolution/cuda_descriptor.h"
#include "ops/kernel/cache.h"
#include "ops/libraries/cuda_planning.h"
#include "ops/libraries/cuda_tuning.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

/// The attributes of the operation that computes one role.
struct Pass {
  cudnnBackendDescriptorType_t type;
  cudnnBackendAttributeName_t alpha;
  cudnnBackendAttributeName_t beta;
  cudnnBackendAttributeName_t sweep;
  std::array<cudnnBackendAttributeName_t, kRoles.size()> tensors;
};

constexpr std::array kPasses{
    Pass{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
         {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}},
    Pass{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
         {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}},
    Pass{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
};

/// What cuDNN knows the tensor of each role by.
constexpr std::array<std::int64_t, kRoles.size()> kTensorIds{'x', 'w', 'y'};

cudnnDataType_t type_of(DType dtype) {
  if (dtype == DType::bfloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::float16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
}

CudnnDescriptor describe_tensor(const ConvolutionProblem& problem, Role role) {
  CudnnDescriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type_of(problem.dtype));
  tensor.set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, problem.shape(role));
  tensor.set_all(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, problem.strides(role));
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64,
             kTensorIds[static_cast<std::size_t>(role)]);
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64,
             std::int64_t{runtime::kOperandAlignment});
  tensor.finalize();
  return tensor;
}

// cuDNN finds the number of groups from the channels of the image and the filter.
CudnnDescriptor describe_sweep(const Sweep& sweep) {
  CudnnDescriptor result(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  result.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  result.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
             CUDNN_CROSS_CORRELATION);
  result.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{2});
  result.set_all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, sweep.padding);
  result.set_all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, sweep.padding);
  result.set_all(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, sweep.dilation);
  result.set_all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, sweep.stride);
  result.finalize();
  return result;
}

/// A graph of one operation, and the descriptors that it refers to.
struct Graph {
  std::vector<CudnnDescriptor> tensors;
  CudnnDescriptor sweep;
  CudnnDescriptor operation;
  CudnnDescriptor whole{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};

  Graph(const ConvolutionProblem& problem, const Pass& pass, cudnnHandle_t handle)
      : sweep(describe_sweep(problem.op.sweep)), operation(pass.type) {
    for (const Role role : kRoles) {
      operation.set(pass.tensors[static_cast<std::size_t>(role)],
                    tensors.emplace_back(describe_tensor(problem, role)));
    }
    operation.set(pass.sweep, sweep);
    operation.set(pass.alpha, CUDNN_TYPE_FLOAT, 1.0F);
    operation.set(pass.beta, CUDNN_TYPE_FLOAT, 0.0F);
    operation.finalize();
    whole.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    whole.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
    whole.finalize();
  }
};

/// Configurations of engines, the most promising first.
struct Candidates {
  CudnnDescriptor heuristic{CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR};
  std::vector<CudnnDescriptor> configurations;

  Candidates(const Graph& graph, cudnnBackendHeurMode_t mode) {
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.whole);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristic.try_finalize()) return;
    const auto results = [this](std::span<cudnnBackendDescriptor_t> into) {
      return static_cast<std::size_t>(
          heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, into));
    };
    std::vector<cudnnBackendDescriptor_t> natives(results({}));
    if (natives.empty()) return;
    for (cudnnBackendDescriptor_t& native : natives) {
      native = configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).native();
    }
    const std::size_t filled = results(natives);
    while (configurations.size() > filled) configurations.pop_back();
  }
};

CudnnDescriptor engine_of(const CudnnDescriptor& configuration) {
  CudnnDescriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t native = engine.native();
  (void)configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                          std::span(&native, 1));
  return engine;
}

bool is_exact_enough(const CudnnDescriptor& engine, const Device& device, DType dtype) {
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(static_cast<std::size_t>(
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::span(notes))));
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    switch (note) {
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return dtype == DType::float32 && !device.impl().tf32();
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
        return device.impl().deterministic();
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      // The transforms lose digits, and carry a NaN to outputs that do not depend on it.
      case CUDNN_NUMERICAL_NOTE_FFT:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD:
        return true;
      default:
        return false;
    }
  });
}

// Room for an engine to pad or transpose every operand, and for a small problem's partial sums.
std::size_t workspace_limit(const ConvolutionProblem& problem) {
  std::size_t bytes = std::size_t{128} << 20U;
  for (const Role role : kRoles) bytes += 3 * problem.bytes(role);
  return bytes;
}

// Each would take seconds to try.
bool compiles_at_run_time(const CudnnDescriptor& engine) {
  std::vector<cudnnBackendBehaviorNote_t> notes(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  notes.resize(static_cast<std::size_t>(
      engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, std::span(notes))));
  return std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

struct Plan {
  std::shared_ptr<const Graph> graph;
  std::shared_ptr<const CudnnDescriptor> configuration;
  CudnnDescriptor execution{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  std::size_t workspace_bytes = 0;
  /// cuDNN does not promise that two threads may launch one plan at once.
  mutable std::mutex launching;
};

using Addresses = std::array<void*, kRoles.size()>;

void execute(const Plan& plan, const Addresses& addresses, const Launch& launch) {
  CudnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses);
  pack.set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, kTensorIds);
  pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, launch.workspace);
  pack.finalize();
  const std::scoped_lock lock(plan.launching);
  // A first launch may load code, or set up a part of the handle.
  const cuda::RelaxedCapture relaxed;
  cuda::check(cudnnBackendExecute(cuda::as_cuda(launch.stream).cudnn(), plan.execution.native(),
                                  pack.native()),
              "cudnnBackendExecute");
}

// Few engines take unaligned tensors, and those are slow. So these go through the workspace.
void align_and_execute(const ConvolutionProblem& problem, const Plan& plan, const Launch& launch) {
  const Role computed = problem.op.computed;
  std::size_t offset_bytes = align_up(plan.workspace_bytes, kBlockAlignment);
  Addresses addresses{};
  for (const Role role : kRoles) {
    void*& address = addresses[static_cast<std::size_t>(role)];
    address = problem.op.address(role, launch);
    if (runtime::misalignment_of(address) == 0) continue;
    void* const copy = static_cast<std::byte*>(launch.workspace) + offset_bytes;
    offset_bytes += align_up(problem.bytes(role), kBlockAlignment);
    if (role != computed) launch.stream.copy(copy, address, problem.bytes(role));
    address = copy;
  }
  execute(plan, addresses, launch);
  if (const void* const output = addresses[static_cast<std::size_t>(computed)];
      output != launch.outputs[0]) {
    launch.stream.copy(launch.outputs[0], output, problem.bytes(computed));
  }
}

using SharedPlan = std::shared_ptr<const Plan>;

Kernel kernel_of(const ConvolutionProblem& problem, const SharedPlan& plan, bool aligned) {
  std::size_t bytes = align_up(plan->workspace_bytes, kBlockAlignment);
  if (!aligned) {
    for (const Role role : kRoles) bytes += align_up(problem.bytes(role), kBlockAlignment);
  }
  return {.launch = [=](const Launch& launch) { align_and_execute(problem, *plan, launch); },
          .workspace_bytes = bytes};
}

/// Finds the plan of one problem.
class Chooser {
 public:
  Chooser(const Device& device, const ConvolutionProblem& problem)
      : device_(&device),
        problem_(&problem),
        handles_(device),
        graph_(std::make_shared<const Graph>(
            problem, kPasses[static_cast<std::size_t>(problem.op.computed)], handles_.cudnn())) {}

  [[nodiscard]] SharedPlan first() const {
    std::size_t tried = 0;
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (const Configuration& configuration : suggest(mode)) {
        ++tried;
        if (SharedPlan plan = build(configuration)) return plan;
      }
    }
    cuda::check_not_lost("cuDNN's planning");
    throw BackendError(fmt::format(
        "none of cuDNN's {} candidates does {} in full precision{} and {} bytes of workspace",
        tried, problem_->description(), device_->impl().deterministic() ? ", a fixed order" : "",
        workspace_limit(*problem_)));
  }

  [[nodiscard]] SharedPlan fastest(const Signature& signature) const {
    constexpr std::size_t kMostCandidates = 24;
    std::vector<Configuration> configurations = suggest(CUDNN_HEUR_MODE_A);
    std::erase_if(configurations,
                  [](const Configuration& own) { return compiles_at_run_time(engine_of(*own)); });
    configurations.resize(std::min(configurations.size(), kMostCandidates));
    const auto candidate = [&](std::size_t number) -> std::optional<Kernel> {
      const SharedPlan plan = build(configurations[number]);
      return plan ? std::optional(kernel_of(*problem_, plan, true)) : std::nullopt;
    };
    const std::string key = cudnn_key(*device_, *problem_);
    const auto number = find_fastest(*device_, signature, {key, configurations.size(), candidate});
    const SharedPlan plan = number ? build(configurations[*number]) : nullptr;
    return plan ? plan : first();
  }

 private:
  using Configuration = std::shared_ptr<const CudnnDescriptor>;

  [[nodiscard]] std::vector<Configuration> suggest(cudnnBackendHeurMode_t mode) const {
    std::vector<Configuration> suitable;
    for (Candidates all(*graph_, mode); CudnnDescriptor& configuration : all.configurations) {
      if (!is_exact_enough(engine_of(configuration), *device_, problem_->dtype)) continue;
      suitable.push_back(std::make_shared<const CudnnDescriptor>(std::move(configuration)));
    }
    return suitable;
  }

  // Null if cuDNN turns it down, or if its workspace is too large.
  [[nodiscard]] SharedPlan build(const Configuration& configuration) const {
    auto plan = std::make_shared<Plan>(graph_, configuration);
    plan->execution.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, *configuration);
    plan->execution.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handles_.cudnn());
    if (!plan->execution.try_finalize()) return nullptr;
    plan->workspace_bytes =
        static_cast<std::size_t>(plan->execution.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
    return plan->workspace_bytes > workspace_limit(*problem_) ? nullptr : plan;
  }

  const Device* device_;
  const ConvolutionProblem* problem_;
  PlanningHandles handles_;
  std::shared_ptr<const Graph> graph_;
};

}  // namespace

std::string cudnn_key(const Device& device, const ConvolutionProblem& problem) {
  return fmt::format("cuDNN {} {}{}", cudnnGetVersion(), problem.description(),
                     device.impl().tf32() ? " in TF32" : "");
}

Kernel from_cudnn(const Device& device, const ConvolutionProblem& problem,
                  const Signature& signature) {
  const auto plan = Cache<std::pair<ConvolutionProblem, bool>, SharedPlan>::of(device).get(
      {problem, signature.tune}, kCachedConvolutions, [&] {
        const Chooser chooser(device, problem);
        SharedPlan chosen = signature.tune ? chooser.fastest(signature) : chooser.first();
        VLOG(kLogAlgorithms) << fmt::format(
            "convolution, {}: cuDNN's engine {}, {} bytes of workspace", problem.description(),
            engine_of(*chosen->configuration).integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX),
            chosen->workspace_bytes);
        return chosen;
      });
  return kernel_of(problem, *plan, signature.aligned);
}

}  // namespace reprise::ops
