#include <array>
#include <bit>
#include <cstdint>

#include "base/layout.h"
#include "ops/codegen/batch.h"
#include "ops/codegen/cuda_source.h"
#include "ops/codegen/jit.h"

namespace reprise::ops {
namespace {

GeneratedKernel kernel_of(const ElementwiseBatch& op, const Signature& signature) {
  const Elementwise& any = op.members.front();
  return generate_batch_kernel(any.expression, any.maps(op.signature_of(0, signature)),
                               ElementwiseBatch::most_members(any.expression));
}

}  // namespace

Kernel ElementwiseBatch::cuda(const Device& device, const Signature& signature) const {
  const Expression& code = members.front().expression;
  const auto [source, tiling] = kernel_of(*this, signature);
  // The words of the template's `Members`, of which a launch fills in the addresses.
  const std::size_t stride = 2 + code.inputs.size() + code.outputs.size();
  std::vector<std::int64_t> words(most_members(code) * stride);
  std::int64_t blocks = 0;
  for (std::size_t member = 0; member < most_members(code); ++member) {
    const std::int64_t count =
        member < members.size()
            ? members[member].maps(signature_of(member, signature)).front().count
            : 0;
    words[member * stride] = blocks;
    words[member * stride + 1] = count;
    blocks += divide_up(count / tiling.width + count % tiling.width, std::int64_t{tiling.threads});
  }
  std::vector<Constant> numbers = code.constants;
  if (numbers.empty()) numbers.emplace_back();
  return {.launch = [kernel = CompiledKernel(device, source, kBatchKernelName), words, numbers,
                     stride, blocks, threads = tiling.threads,
                     count = members.size()](const Launch& launch) {
    std::vector<std::int64_t> own = words;
    for (std::size_t member = 0; member < count; ++member) {
      auto next = own.begin() + static_cast<std::ptrdiff_t>(member * stride + 2);
      for (const std::span all : {launch.inputs, launch.outputs}) {
        for (const void* const address :
             all.subspan(member * all.size() / count, all.size() / count)) {
          *next++ = std::bit_cast<std::int64_t>(address);
        }
      }
    }
    std::vector<Constant> constants = numbers;
    std::array<void*, 2> arguments{own.data(), constants.data()};
    kernel.launch(launch, static_cast<unsigned>(blocks), {threads}, arguments);
  }};
}

std::vector<std::string> ElementwiseBatch::sources(const Device& /*device*/,
                                                   const Signature& signature) const {
  return {kernel_of(*this, signature).source};
}

}  // namespace reprise::ops
