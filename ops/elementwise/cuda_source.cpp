#include "ops/elementwise/cuda_source.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <limits>
#include <memory>
#include <type_traits>

#include "ops/elementwise/embedded_headers.h"
#include "reprise/error.h"
#include "runtime/op.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;

DType dtype_of(const Expression& expression, std::size_t operand) {
  const std::size_t inputs = expression.inputs.size();
  return operand < inputs ? expression.inputs[operand] : expression.outputs[operand - inputs].dtype;
}

// Enough elements for a 16-byte access of the narrowest dtype and for a group of random words, if
// every operand lets a thread take that many at once.
int choose_width(const Expression& expression, std::span<const Walk> walks, bool aligned) {
  const std::span<const Walk> in_memory = walks.first(expression.operand_of_position(0));
  int width = 4;
  for (std::size_t operand = 0; operand < in_memory.size(); ++operand) {
    if (walks[operand].inner_stride() == 0) continue;
    const std::size_t bytes = size_bytes(dtype_of(expression, operand));
    width = std::max(width, static_cast<int>(runtime::kOperandAlignment / bytes));
  }
  const bool packs = aligned && std::ranges::all_of(in_memory, [&](const Walk& walk) {
                       if (walk.rank > 1 && walk.inner_size() % width != 0) return false;
                       if (walk.inner_stride() == 0) return true;
                       return walk.inner_stride() == 1 && walk.runs_start_at_multiples_of(width);
                     });
  return packs ? width : 1;
}

// A single axis needs no division, so its one kernel may as well serve every size.
bool indexes_in_32_bits(std::span<const Walk> walks) {
  constexpr std::int64_t kLimit = std::numeric_limits<std::int32_t>::max();
  return std::ranges::all_of(walks, [](const Walk& walk) {
    return walk.rank > 1 && walk.count <= kLimit && walk.offset(walk.count - 1) <= kLimit;
  });
}

std::string_view access_of(const Walk& walk, int width) {
  if (width == 1) return "strided";
  return walk.inner_stride() == 0 ? "repeated" : "packed";
}

std::string code_of(const Instruction& instruction, const Expression& expression,
                    std::span<const Walk> walks, int width) {
  const int first = instruction.operands[0];
  switch (instruction.kind) {
    case Kind::load:
      return fmt::format("template load<{}, Access::{}>({})", to_string(expression.inputs[first]),
                         access_of(walks[first], width), first);
    case Kind::constant:
      return fmt::format("repeat(constants.of[{}].{})", first,
                         instruction.domain == Domain::real ? "real" : "integer");
    case Kind::uniform:
      return fmt::format("uniform({}, constants.of[{}].integer)", first, instruction.operands[1]);
    case Kind::position:
      return fmt::format("position({})", expression.operand_of_position(instruction.operands[1]));
    case Kind::apply:
      break;
  }
  const FunctionTraits& traits = traits_of(instruction.function);
  return fmt::format("template apply<scalar::{}>(v{})", traits.name,
                     fmt::join(std::span(instruction.operands).first(traits.arity), ", v"));
}

void check(nvrtcResult status, std::string_view call) {
  if (status != NVRTC_SUCCESS) {
    throw BackendError(fmt::format("{} failed: {}", call, nvrtcGetErrorString(status)));
  }
}

struct ProgramDestroyer {
  void operator()(nvrtcProgram program) const noexcept { (void)nvrtcDestroyProgram(&program); }
};

std::string log_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
  std::string log(size, '\0');
  check(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
  return log.substr(0, log.find('\0'));
}

// The newest that this NVRTC knows, of those whose code runs on `architecture`.
int nearest_architecture(int architecture) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> ascending(count);
  check(nvrtcGetSupportedArchs(ascending.data()), "nvrtcGetSupportedArchs");
  const auto newer = std::ranges::upper_bound(ascending, architecture);
  return newer == ascending.begin() ? architecture : *std::prev(newer);
}

std::vector<char> cubin_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(nvrtcGetCUBINSize(program, &size), "nvrtcGetCUBINSize");
  std::vector<char> cubin(size);
  check(nvrtcGetCUBIN(program, cubin.data()), "nvrtcGetCUBIN");
  return cubin;
}

std::vector<char> ptx_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(nvrtcGetPTXSize(program, &size), "nvrtcGetPTXSize");
  std::vector<char> ptx(size);
  check(nvrtcGetPTX(program, ptx.data()), "nvrtcGetPTX");
  return ptx;
}

}  // namespace

GeneratedKernel generate_kernel(const Expression& expression, std::span<const Walk> walks,
                                bool aligned) {
  const int width = choose_width(expression, walks, aligned);
  std::string source = fmt::format(
      "constexpr int kOperands = {}, kConstants = {}, kRank = {}, kWidth = {};\n"
      "using Index = {};\n"
      "#include \"ops/elementwise/cuda_template.cuh\"\n"
      "template <int kLanes>\n"
      "__device__ void evaluate(const Elements<kLanes>& at, const Constants& constants) {{\n",
      walks.size(), std::max<std::size_t>(expression.constants.size(), 1), walks.front().rank,
      width, indexes_in_32_bits(walks) ? "unsigned" : "unsigned long long");
  const auto out = std::back_inserter(source);
  for (int value = 0; const Instruction& instruction : expression.instructions) {
    fmt::format_to(out, "  const auto v{} = at.{};\n", value++,
                   code_of(instruction, expression, walks, width));
  }
  for (std::size_t operand = expression.inputs.size(); const auto& output : expression.outputs) {
    fmt::format_to(out, "  at.template store<{}, Access::{}>({}, v{});\n", to_string(output.dtype),
                   access_of(walks[operand], width), operand, output.value);
    ++operand;
  }
  source += "}\n";
  return {.source = std::move(source), .width = width};
}

Reciprocal reciprocal_of(std::int64_t divisor) {
  const auto size = static_cast<std::uint64_t>(std::clamp<std::int64_t>(divisor, 1, 1LL << 31U));
  const std::uint64_t power = std::bit_ceil(size);
  return {.factor = static_cast<std::int64_t>(((power - size) << 32U) / size + 1),
          .shift = std::countr_zero(power)};
}

std::vector<char> compile_kernel(const std::string& source, int architecture) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "elementwise.cu",
                           static_cast<int>(kEmbeddedNames.size()), kEmbeddedTexts.data(),
                           kEmbeddedNames.data()),
        "nvrtcCreateProgram");
  const std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, ProgramDestroyer> owner(program);

  const int nearest = nearest_architecture(architecture);
  const bool known = nearest == architecture;
  const std::string target = fmt::format("{}_{}", known ? "sm" : "compute", nearest);
  const std::string target_option = "--gpu-architecture=" + target;
  // Without fused multiply-adds, joining two expressions leaves every bit of the result as it was.
  const std::array options{target_option.c_str(), "--std=c++17", "--fmad=false"};
  const nvrtcResult status =
      nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) {
    throw BackendError(fmt::format("nvrtcCompileProgram failed for {}: {}\n{}", target,
                                   nvrtcGetErrorString(status), log_of(program)));
  }
  return known ? cubin_of(program) : ptx_of(program);
}

}  // namespace reprise::ops
