#include "ops/matmul/padding.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>
#include <vector>

#include "base/layout.h"
#include "ops/codegen/elementwise.h"

namespace reprise::ops {
namespace {

/// One operand as [batch, rows, columns], and as the library is to see it.
struct Operand {
  Layout given;
  Layout padded = given;
  bool is_copied = false;
  std::size_t offset_bytes = 0;

  Operand(DType dtype, const Shape& shape, const Matrix& matrix, bool aligned,
          std::array<std::int64_t, 2> sizes)
      : given{.dtype = dtype,
              .shape = shape,
              .strides = {matrix.batch_stride, matrix.by_columns ? 1 : matrix.leading,
                          matrix.by_columns ? matrix.leading : 1}} {
    const auto pack = static_cast<std::int64_t>(runtime::kOperandAlignment / size_bytes(dtype));
    is_copied = !aligned || sizes != std::array{shape[1], shape[2]} || matrix.leading % pack != 0 ||
                matrix.batch_stride % pack != 0;
    if (!is_copied) return;
    const auto [rows, columns] = sizes;
    padded.shape = {shape[0], rows, columns};
    padded.strides = {matrix.batch_stride == 0 ? 0 : rows * columns,
                      matrix.by_columns ? 1 : columns, matrix.by_columns ? rows : 1};
    if (matrix.batch_stride == 0) given.shape[0] = 1;
  }

  /// The given elements within the copy.
  [[nodiscard]] Layout corner() const {
    return {.dtype = given.dtype, .shape = given.shape, .strides = padded.strides};
  }
};

/// An elementwise launch between an operand and the workspace.
struct Move {
  Kernel kernel;
  std::optional<std::size_t> input;  ///< Without one, it writes zeros.
  std::size_t offset_bytes = 0;
};

Kernel copier(const Device& device, const Layout& from, const Layout& to, bool aligned) {
  return kernel_for(Elementwise::conversion(from.dtype, to.dtype), device,
                    {.inputs = {from}, .outputs = {to}, .aligned = aligned});
}

// Stray bits in the padding could be NaN, which a zero of the other operand would not cancel.
void add_clearing(const Device& device, const Operand& operand, int axis,
                  std::vector<Move>& moves) {
  Layout edge = operand.corner();
  const std::int64_t start = edge.shape[axis];
  edge.shape[axis] = operand.padded.shape[axis] - start;
  if (edge.shape[axis] == 0) return;
  const Elementwise zeros{{.constants = {{}},
                           .instructions = {{.kind = Instruction::Kind::constant}},
                           .outputs = {{.dtype = edge.dtype}}}};
  moves.push_back(
      {.kernel = kernel_for(zeros, device, {.outputs = {edge}, .aligned = false}),
       .offset_bytes = operand.offset_bytes + start * edge.strides[axis] * size_bytes(edge.dtype)});
}

// The two matrices, any bias, and the result.
std::vector<Operand> operands_of(const MatmulProblem& p) {
  const auto [m, n, k] = padded_sizes(p);
  std::vector<Operand> operands{{p.dtype, {p.batch, p.m, p.k}, p.a, p.aligned, {m, k}},
                                {p.dtype, {p.batch, p.k, p.n}, p.b, p.aligned, {k, n}}};
  if (p.bias) operands.push_back({p.dtype, {1, 1, p.n}, {.leading = n}, p.aligned, {1, n}});
  operands.push_back({p.result_dtype, {p.batch, p.m, p.n}, p.result(), p.aligned, {m, n}});
  return operands;
}

/// The workspace holds the library's own, and then the copies.
class PaddedMatmul {
 public:
  PaddedMatmul(const Device& device, std::vector<Operand> operands, Kernel multiply, bool aligned)
      : operands_(std::move(operands)),
        multiply_(std::move(multiply)),
        workspace_bytes_(align_up(multiply_.workspace_bytes, kBlockAlignment)) {
    for (std::size_t index = 0; index < operands_.size(); ++index) {
      Operand& operand = operands_[index];
      if (!operand.is_copied) continue;
      operand.offset_bytes = workspace_bytes_;
      workspace_bytes_ += align_up(operand.padded.extent_bytes(), kBlockAlignment);
      if (index + 1 == operands_.size()) {
        deliver_ = copier(device, operand.corner(), operand.given, aligned);
        break;
      }
      if (index < 2) add_clearing(device, operand, index == 0 ? 2 : 1, moves_);
      moves_.push_back({.kernel = copier(device, operand.given, operand.corner(), aligned),
                        .input = index,
                        .offset_bytes = operand.offset_bytes});
    }
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return workspace_bytes_; }

  void operator()(const Launch& launch) const {
    const auto within = [&](std::size_t offset_bytes) -> void* {
      return static_cast<std::byte*>(launch.workspace) + offset_bytes;
    };
    for (const auto& [kernel, input, offset_bytes] : moves_) {
      void* const to = within(offset_bytes);
      kernel.launch({.stream = launch.stream,
                     .inputs = launch.inputs.subspan(input.value_or(0), input ? 1 : 0),
                     .outputs = {&to, 1},
                     .early = launch.early});
    }
    std::array<void*, 4> addresses{};
    const std::size_t inputs = launch.inputs.size();
    for (std::size_t i = 0; i <= inputs; ++i) {
      void* const given = i < inputs ? launch.inputs[i] : launch.outputs[0];
      addresses[i] = operands_[i].is_copied ? within(operands_[i].offset_bytes) : given;
    }
    const std::span<void* const> made = std::span(addresses).subspan(inputs, 1);
    multiply_.launch({launch.stream, std::span(addresses).first(inputs), made, launch.workspace});
    if (deliver_.launch) deliver_.launch({launch.stream, made, launch.outputs, nullptr});
  }

 private:
  std::vector<Operand> operands_;
  Kernel multiply_;
  std::size_t workspace_bytes_;
  std::vector<Move> moves_;
  Kernel deliver_;
};

}  // namespace

std::optional<Kernel> padded_matmul(const Device& device, const Signature& signature,
                                    const std::function<Kernel(const Signature&)>& prepare) {
  const MatmulProblem product = MatmulProblem::of(signature);
  if (!gains_from_padding(device, product)) return std::nullopt;
  std::vector<Operand> operands = operands_of(product);
  if (std::ranges::none_of(operands, &Operand::is_copied)) return std::nullopt;
  Signature inner{.tune = signature.tune};
  for (const Operand& operand : operands) {
    (&operand == &operands.back() ? inner.outputs : inner.inputs).push_back(operand.padded);
  }
  const PaddedMatmul padded(device, std::move(operands), prepare(inner), product.aligned);
  return Kernel{.launch = padded, .workspace_bytes = padded.workspace_bytes()};
}

}  // namespace reprise::ops
