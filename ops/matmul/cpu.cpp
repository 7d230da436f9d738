#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/layout.h"
#include "base/log.h"
#include "ops/codegen/elementwise.h"
#include "ops/kernel/parallel.h"
#include "ops/libraries/onednn.h"
#include "ops/matmul/cpu_skinny.h"
#include "ops/matmul/matmul.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

struct Primitive {
  // Those of oneDNN 3.13 take 630 to 950 KiB, whatever their size, with AVX2 and with AVX-512.
  static constexpr std::size_t kMostBytes = std::size_t{1} << 20U;

  dnnl::engine engine;
  dnnl::matmul::primitive_desc description;
  dnnl::matmul matmul;  ///< Empty if there is no fast one for 16-bit operands.
  std::size_t scratchpad_bytes = 0;
};

dnnl::memory::desc describe(const MatmulProblem& p, std::int64_t rows, std::int64_t columns,
                            Matrix matrix, DType dtype) {
  using Dims = dnnl::memory::dims;
  Dims sizes{rows, columns};
  Dims strides = matrix.by_columns ? Dims{1, matrix.leading} : Dims{matrix.leading, 1};
  if (p.batch > 1) {
    // oneDNN repeats an axis of size 1, and takes no stride of zero.
    const bool repeated = matrix.batch_stride == 0;
    const std::int64_t extent = matrix.leading * (matrix.by_columns ? columns : rows);
    sizes.insert(sizes.begin(), repeated ? 1 : p.batch);
    strides.insert(strides.begin(), repeated ? extent : matrix.batch_stride);
  }
  return {sizes, onednn_type(dtype), strides};
}

Primitive choose(const Device& device, const MatmulProblem& p) {
  const dnnl::engine& engine = onednn_engine(device);
  const bool may_widen = p.dtype != DType::float32;
  dnnl::primitive_attr attributes;
  // The library's own scratchpad would tie the primitive to one thread.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_deterministic(true);
  const dnnl::matmul::primitive_desc description(
      engine, describe(p, p.m, p.k, p.a, p.dtype), describe(p, p.k, p.n, p.b, p.dtype),
      p.bias ? describe(p, 1, p.n, p.result(), p.dtype) : dnnl::memory::desc(),
      describe(p, p.m, p.n, p.result(), p.result_dtype), attributes, /*allow_empty=*/may_widen);
  if (may_widen && lacks_fast_kernel(description)) return {};
  VLOG(kLogAlgorithms) << fmt::format("matmul {} of [{}, {}] × [{}, {}]: oneDNN's {}", p.batch, p.m,
                                      p.k, p.k, p.n, description.impl_info_str());
  return {.engine = engine,
          .description = description,
          .matmul = dnnl::matmul(description),
          .scratchpad_bytes = description.scratchpad_desc().get_size()};
}

void execute(const Primitive& primitive, const Launch& launch) {
  const auto& description = primitive.description;
  std::unordered_map<int, dnnl::memory> arguments;
  const auto bind = [&](int role, const dnnl::memory::desc& layout, void* address) {
    arguments.try_emplace(role, layout, primitive.engine, address);
  };
  bind(DNNL_ARG_SRC, description.src_desc(), launch.inputs[0]);
  bind(DNNL_ARG_WEIGHTS, description.weights_desc(), launch.inputs[1]);
  if (launch.inputs.size() == 3) bind(DNNL_ARG_BIAS, description.bias_desc(), launch.inputs[2]);
  bind(DNNL_ARG_DST, description.dst_desc(), launch.outputs[0]);
  bind(DNNL_ARG_SCRATCHPAD, description.scratchpad_desc(), launch.workspace);
  dnnl::stream stream(primitive.engine);
  primitive.matmul.execute(stream, arguments);
  stream.wait();
}

// oneDNN's primitive reads its operands mostly where they lie, and on large ones waits for memory.
// Its sgemm packs both first. With AVX2 that pays once each element takes part in enough sums. With
// AVX-512 the primitive packs a right operand that lies by columns, and is slow only on another.
bool gains_from_packing(const MatmulProblem& p) {
  constexpr std::int64_t kLeastUses = 270;
  constexpr std::int64_t kLeastDepth = 128;
  const dnnl::cpu_isa isa = dnnl::get_effective_cpu_isa();
  if (isa == dnnl::cpu_isa::avx2 || isa == dnnl::cpu_isa::avx2_vnni) {
    return p.m * p.n >= kLeastUses * (p.m + p.n) && p.k >= kLeastDepth;
  }
  constexpr std::int64_t kLeastUncached = std::int64_t{1} << 20U;
  constexpr std::int64_t kLeastColumns = 512;
  return has_instructions(dnnl::cpu_isa::avx512_core) && !p.b.by_columns && p.n >= kLeastColumns &&
         std::max(p.m, p.k) * p.n >= kLeastUncached;
}

void execute_packed(const MatmulProblem& p, const Launch& launch) {
  auto* const result = static_cast<float*>(launch.outputs[0]);
  if (p.bias) {
    const auto* const bias = static_cast<const float*>(launch.inputs[2]);
    parallel_for(p.batch * p.m, p.n, [&](std::int64_t begin, std::int64_t end) noexcept {
      for (std::int64_t row = begin; row < end; ++row) std::copy_n(bias, p.n, result + row * p.n);
    });
  }
  for (std::int64_t i = 0; i < p.batch; ++i) {
    const auto matrix = [i](void* first, Matrix own) {
      return SgemmOperand{static_cast<float*>(first) + i * own.batch_stride, own.leading,
                          own.by_columns};
    };
    sgemm(p.m, p.n, p.k, matrix(launch.inputs[0], p.a), matrix(launch.inputs[1], p.b),
          p.bias ? 1 : 0, matrix(result, p.result()));
  }
}

// There is always one for float32.
std::optional<Kernel> on_onednn(const Device& device, const MatmulProblem& product) {
  if (!multiplies_natively(product.dtype)) return std::nullopt;
  if (product.dtype == DType::float32 && gains_from_packing(product)) {
    return Kernel{.launch = [product](const Launch& launch) { execute_packed(product, launch); }};
  }
  const auto primitive = cached_primitive(device, product, [&] { return choose(device, product); });
  if (!primitive->matmul) return std::nullopt;
  return Kernel{
      .launch = [primitive](
                    const Launch& launch) { calling_onednn([&] { execute(*primitive, launch); }); },
      .workspace_bytes = primitive->scratchpad_bytes,
      .held_bytes = Primitive::kMostBytes,
      .slow_path = lacks_fast_kernel(primitive->description)
                       ? "oneDNN has only its reference kernel for this matmul"
                       : ""};
}

/// The float32 copy of one 16-bit operand, in the workspace.
struct Widened {
  std::size_t offset_bytes = 0;
  Kernel convert;
};

// In float32 and without gaps, but in the same order, since a transposing copy is slow.
Layout widened(const Layout& operand, const Matrix& matrix) {
  Layout wide = Layout::dense(operand.shape);
  if (matrix.by_columns) {
    wide.strides[-2] = 1;
    wide.strides[-1] = operand.shape[-2];
  }
  return wide;
}

// Widening is exact, so this gives what a matmul that accumulates in float32 does.
Kernel through_float32(const Device& device, const Signature& signature) {
  const MatmulProblem given = MatmulProblem::of(signature);
  Signature wide{
      .inputs = {widened(signature.inputs[0], given.a), widened(signature.inputs[1], given.b)},
      .outputs = {Layout::dense(signature.outputs[0].shape)}};
  if (given.bias) wide.inputs.push_back(Layout::dense(signature.inputs[2].shape));
  const Kernel product = Matmul().cpu(device, wide);

  std::size_t bytes = product.workspace_bytes;
  const auto place = [&](const Layout& copy, const Layout& from, const Layout& to) {
    const std::size_t offset_bytes = align_up(bytes, kBlockAlignment);
    bytes = offset_bytes + copy.extent_bytes();
    return Widened{offset_bytes, Elementwise::conversion(from.dtype, to.dtype)
                                     .cpu(device, {.inputs = {from}, .outputs = {to}})};
  };
  std::vector<Widened> inputs;
  inputs.reserve(wide.inputs.size());
  for (std::size_t i = 0; i < wide.inputs.size(); ++i) {
    inputs.push_back(place(wide.inputs[i], signature.inputs[i], wide.inputs[i]));
  }
  const Widened output = place(wide.outputs[0], wide.outputs[0], signature.outputs[0]);

  const auto run = [product, inputs, output](const Launch& launch) {
    auto* const workspace = static_cast<std::byte*>(launch.workspace);
    std::array<void*, 3> copies{};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      copies[i] = workspace + inputs[i].offset_bytes;
      inputs[i].convert.launch({launch.stream, launch.inputs.subspan(i, 1), {&copies[i], 1}});
    }
    void* const result = workspace + output.offset_bytes;
    product.launch({launch.stream, {copies.data(), inputs.size()}, {&result, 1}, workspace});
    output.convert.launch({launch.stream, {&result, 1}, launch.outputs});
  };
  return {.launch = run,
          .workspace_bytes = bytes,
          .held_bytes = product.held_bytes,
          .slow_path = product.slow_path};
}

// Up to these, reading the large matrix once beats oneDNN, which reorders it or needs it widened.
std::int64_t longest_skinny_side(const MatmulProblem& p) {
  if (!multiplies_natively(p.dtype)) return 128;
  constexpr std::int64_t kLeastElements = std::int64_t{1} << 16U;
  return std::max({p.m * p.k, p.k * p.n, p.m * p.n}) >= kLeastElements ? 8 : 0;
}

Kernel without_relu(const Device& device, const Signature& signature) {
  const MatmulProblem product = MatmulProblem::of(signature);
  std::optional<Kernel> kernel = skinny_matmul(product, longest_skinny_side(product));
  if (!kernel) kernel = on_onednn(device, product);
  return kernel ? *std::move(kernel) : through_float32(device, signature);
}

}  // namespace

Kernel Matmul::cpu(const Device& device, const Signature& signature) const {
  Kernel product = without_relu(device, signature);
  // oneDNN's own relu turns NaN into zero.
  return relu ? with_separate_relu(std::move(product), device, signature) : product;
}

}  // namespace reprise::ops
