// oneDNN has no fast 16-bit convolution for most processors, and there they are done in float32.
// One reorder both widens an operand and gives it the order that the chosen kernel wants.

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/layout.h"
#include "base/log.h"
#include "ops/convolution/convolution.h"
#include "ops/convolution/cpu_depthwise.h"
#include "ops/convolution/cpu_unfolded.h"
#include "ops/kernel/parallel.h"
#include "ops/libraries/onednn.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

using Memory = dnnl::memory;

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  // The library's own scratchpad would tie the primitive to one thread.
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  result.set_deterministic(true);
  return result;
}

// A filter of several groups has an axis for them in front.
Memory::dims sizes_of(const ConvolutionProblem& problem, Role role) {
  const auto [count, channels, height, width] = problem.shape(role);
  const std::int64_t groups = problem.op.sweep.groups;
  if (role != Role::filter || groups == 1) return {count, channels, height, width};
  return {groups, count / groups, channels, height, width};
}

Memory::desc channels_last(const ConvolutionProblem& problem, Role role, DType dtype) {
  const Memory::dims sizes = sizes_of(problem, role);
  return {sizes, onednn_type(dtype),
          sizes.size() == 4 ? Memory::format_tag::nhwc : Memory::format_tag::gohwi};
}

enum class ImageOrder : std::uint8_t { channels_last, any };

// With 16 bits it is empty if oneDNN has no kernel.
dnnl::primitive_desc describe(const dnnl::engine& engine, const ConvolutionProblem& problem,
                              ImageOrder order, DType dtype) {
  const auto layout = [&](Role role) {
    return role == Role::filter || order == ImageOrder::any
               ? Memory::desc(sizes_of(problem, role), onednn_type(dtype), Memory::format_tag::any)
               : channels_last(problem, role, dtype);
  };
  const Memory::desc image = layout(Role::image);
  const Memory::desc filter = layout(Role::filter);
  const Memory::desc result = layout(Role::result);
  const Sweep& sweep = problem.op.sweep;
  const Memory::dims stride{sweep.stride[0], sweep.stride[1]};
  const Memory::dims padding{sweep.padding[0], sweep.padding[1]};
  const Memory::dims gaps{sweep.dilation[0] - 1, sweep.dilation[1] - 1};
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const bool may_fail = dtype != DType::float32;

  dnnl::convolution_forward::primitive_desc forward(engine, dnnl::prop_kind::forward_training,
                                                    kDirect, image, filter, result, stride, gaps,
                                                    padding, padding, attributes(), may_fail);
  if (!forward) return forward;
  if (problem.op.computed == Role::image) {
    return dnnl::convolution_backward_data::primitive_desc(engine, kDirect, image, filter, result,
                                                           stride, gaps, padding, padding, forward,
                                                           attributes(), may_fail);
  }
  if (problem.op.computed == Role::filter) {
    return dnnl::convolution_backward_weights::primitive_desc(
        engine, kDirect, image, filter, result, stride, gaps, padding, padding, forward,
        attributes(), may_fail);
  }
  return forward;
}

// The computed tensor and the result are gradients in a backward pass.
int argument_of(Role role, Role computed) {
  if (role == Role::image) return role == computed ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC;
  if (role == Role::filter) return role == computed ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS;
  return role == computed ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST;
}

struct Operand {
  Role role = Role::image;
  Memory::desc given;
  Memory::desc wanted;
  /// If the two differ: between the tensor and its copy in the workspace.
  dnnl::reorder reorder;
  std::size_t offset_bytes = 0;
};

struct Primitive {
  // Those of oneDNN 3.13 take up to 180 KiB with their reorders, with AVX2 and with AVX-512.
  static constexpr std::size_t kMostBytes = std::size_t{256} << 10U;

  dnnl::engine engine;
  dnnl::primitive convolution;
  std::vector<Operand> operands;
  /// Follows the copies in the workspace, and serves the reorders and the convolution in turn.
  Memory::desc scratchpad;
  std::size_t scratchpad_offset_bytes = 0;
  bool is_reference = false;
};

dnnl::primitive_desc fastest(const dnnl::engine& engine, const ConvolutionProblem& problem) {
  dnnl::primitive_desc description =
      describe(engine, problem, ImageOrder::channels_last,
               multiplies_natively(problem.dtype) ? problem.dtype : DType::float32);
  // A reference kernel is slower by far than widening or reordering the images for another.
  for (const ImageOrder order : {ImageOrder::channels_last, ImageOrder::any}) {
    if (!lacks_fast_kernel(description)) break;
    description = describe(engine, problem, order, DType::float32);
  }
  return description;
}

Primitive choose(const Device& device, const ConvolutionProblem& problem) {
  const dnnl::engine& engine = onednn_engine(device);
  const dnnl::primitive_desc description = fastest(engine, problem);
  VLOG(kLogAlgorithms) << fmt::format("convolution, {}: oneDNN's {}", problem.description(),
                                      description.impl_info_str());
  Primitive primitive{.engine = engine,
                      .convolution = dnnl::primitive(description),
                      .scratchpad = description.scratchpad_desc(),
                      .is_reference = lacks_fast_kernel(description)};
  const Role computed = problem.op.computed;
  std::size_t bytes = 0;
  for (const Role role : kRoles) {
    Operand& operand = primitive.operands.emplace_back(Operand{
        .role = role,
        .given = channels_last(problem, role, problem.dtype),
        .wanted = description.query_md(dnnl::query::exec_arg_md, argument_of(role, computed))});
    if (operand.given == operand.wanted) continue;
    const dnnl::reorder::primitive_desc reorder(
        engine, role == computed ? operand.wanted : operand.given, engine,
        role == computed ? operand.given : operand.wanted, attributes());
    operand.reorder = dnnl::reorder(reorder);
    operand.offset_bytes = bytes;
    bytes += align_up(operand.wanted.get_size(), kBlockAlignment);
    if (reorder.scratchpad_desc().get_size() > primitive.scratchpad.get_size()) {
      primitive.scratchpad = reorder.scratchpad_desc();
    }
  }
  primitive.scratchpad_offset_bytes = bytes;
  return primitive;
}

void execute(const Convolution& op, const Primitive& primitive, const Launch& launch) {
  const dnnl::engine& engine = primitive.engine;
  dnnl::stream stream(engine);
  auto* const workspace = static_cast<std::byte*>(launch.workspace);
  const Memory scratchpad(primitive.scratchpad, engine,
                          workspace + primitive.scratchpad_offset_bytes);
  const auto given = [&](const Operand& operand) {
    return Memory(operand.given, engine, op.address(operand.role, launch));
  };
  const auto wanted = [&](const Operand& operand) {
    return operand.reorder ? Memory(operand.wanted, engine, workspace + operand.offset_bytes)
                           : given(operand);
  };
  const auto convert = [&](const Operand& operand, const Memory& from, const Memory& to) {
    operand.reorder.execute(
        stream, {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}, {DNNL_ARG_SCRATCHPAD, scratchpad}});
  };

  std::unordered_map<int, Memory> arguments{{DNNL_ARG_SCRATCHPAD, scratchpad}};
  for (const Operand& operand : primitive.operands) {
    const Memory memory = wanted(operand);
    arguments.emplace(argument_of(operand.role, op.computed), memory);
    if (operand.reorder && operand.role != op.computed) convert(operand, given(operand), memory);
  }
  primitive.convolution.execute(stream, arguments);
  const Operand& output = primitive.operands[static_cast<std::size_t>(op.computed)];
  if (output.reorder) convert(output, wanted(output), given(output));
  stream.wait();
}

/// A pixel of the image, the tap of the filter that falls on it, and the pixel of the result to
/// which they add. Each is numbered in the order of memory.
using Rendezvous = std::array<std::int64_t, kRoles.size()>;

// On an image so small that most taps fall on its padding, oneDNN spends its time on those and on
// reordering the filter. A product over the batch and the channels for each meeting does neither.
// There are none unless that pays.
std::vector<Rendezvous> few_meetings(const ConvolutionProblem& problem) {
  constexpr std::int64_t kLeastChannels = 64;
  constexpr std::int64_t kMostPairs = 128;
  const Sweep& sweep = problem.op.sweep;
  const auto& image = problem.shape(Role::image);
  const auto& filter = problem.shape(Role::filter);
  const auto& result = problem.shape(Role::result);
  const std::int64_t taps = filter[2] * filter[3];
  const std::int64_t pairs = taps * result[2] * result[3];
  if (problem.dtype != DType::float32 || sweep.groups != 1 || pairs > kMostPairs ||
      std::min(filter[0], filter[1]) < kLeastChannels) {
    return {};
  }
  std::vector<Rendezvous> meetings;
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    const std::int64_t pixel = pair / taps;
    const std::int64_t tap = pair % taps;
    const std::int64_t y = pixel / result[3] * sweep.stride[0] - sweep.padding[0] +
                           tap / filter[3] * sweep.dilation[0];
    const std::int64_t x = pixel % result[3] * sweep.stride[1] - sweep.padding[1] +
                           tap % filter[3] * sweep.dilation[1];
    if (y >= 0 && y < image[2] && x >= 0 && x < image[3]) {
      meetings.push_back({y * image[3] + x, tap, pixel});
    }
  }
  // With a small batch, a product is too short to be shared among threads.
  constexpr std::int64_t kLeastBatch = 8;
  if (2 * std::ssize(meetings) > pairs || (image[0] < kLeastBatch && meetings.size() > 1)) {
    return {};
  }
  return meetings;
}

void add_rendezvous(const ConvolutionProblem& problem, const Rendezvous& meeting,
                    const Launch& launch) {
  const auto matrix = [&](Role role) {
    const auto& shape = problem.shape(role);
    const std::int64_t offset = meeting[static_cast<std::size_t>(role)] * shape[1];
    return SgemmOperand{.first = static_cast<float*>(problem.op.address(role, launch)) + offset,
                        .leading = shape[1] * shape[2] * shape[3]};
  };
  const SgemmOperand image = matrix(Role::image);
  const SgemmOperand filter = matrix(Role::filter);
  const SgemmOperand result = matrix(Role::result);
  const std::int64_t batch = problem.shape(Role::image)[0];
  const std::int64_t outputs = problem.shape(Role::filter)[0];
  const std::int64_t inputs = problem.shape(Role::filter)[1];
  switch (problem.op.computed) {
    case Role::image:
      sgemm(batch, inputs, outputs, result, filter, 1, image);
      break;
    case Role::filter:
      sgemm(outputs, inputs, batch, result.transposed(), image, 1, filter);
      break;
    case Role::result:
      sgemm(batch, outputs, inputs, image, filter.transposed(), 1, result);
      break;
  }
}

Kernel by_meetings(const ConvolutionProblem& problem, std::vector<Rendezvous> meetings) {
  const auto count = static_cast<std::int64_t>(problem.bytes(problem.op.computed) / sizeof(float));
  return {.launch = [problem, count, meetings = std::move(meetings)](const Launch& launch) {
    auto* const output = static_cast<float*>(launch.outputs[0]);
    parallel_for(count, 1, [&](std::int64_t begin, std::int64_t end) noexcept {
      std::fill(output + begin, output + end, 0.0f);
    });
    for (const Rendezvous& meeting : meetings) add_rendezvous(problem, meeting, launch);
  }};
}

}  // namespace

Kernel Convolution::cpu(const Device& device, const Signature& signature) const {
  const auto problem = ConvolutionProblem::of(*this, signature);
  if (problem.is_empty()) return problem.zeros();
  if (std::optional<Kernel> kernel = depthwise_convolution(problem)) return *std::move(kernel);
  if (std::vector<Rendezvous> meetings = few_meetings(problem); !meetings.empty()) {
    return by_meetings(problem, std::move(meetings));
  }
  if (std::optional<Kernel> kernel = unfolded_convolution(device, problem)) {
    return *std::move(kernel);
  }
  const auto primitive = cached_primitive(device, problem, [&] { return choose(device, problem); });
  const auto run = [op = *this, primitive](const Launch& launch) {
    calling_onednn([&] { execute(op, *primitive, launch); });
  };
  return {.launch = run,
          .workspace_bytes = primitive->scratchpad_offset_bytes + primitive->scratchpad.get_size(),
          .held_bytes = Primitive::kMostBytes,
          .slow_path = primitive->is_reference
                           ? "oneDNN has only its reference kernel for this convolution"
                           : ""};
}

}  // namespace reprise::ops
