// Compiles the kernels that fusion makes, which needs no GPU.

#include <gmock/gmock.h>

#include <set>
#include <string>

#include "execute/program_state.h"
#include "ops/codegen/compiler.h"
#include "ops/codegen/cuda_source.h"
#include "ops/codegen/elementwise.h"
#include "tests/ops/passes/networks.h"

namespace reprise::test {
namespace {

void add_sources(const Network& network, std::set<std::string>& sources) {
  const Device device = Device::open("cpu", {.plan_only = true});
  const Program program(device, network, {.autocast = network.autocast});
  for (const auto plan = program.impl().plan(network.operands(device));
       const graph::Node& node : plan->graph.nodes) {
    const auto* const op = ops::settings_of<ops::Elementwise>(node);
    if (op == nullptr) continue;
    runtime::Signature signature;
    for (const graph::Operand& read : node.reads) signature.inputs.push_back(read.layout);
    for (const graph::Operand& write : node.writes) signature.outputs.push_back(write.layout);
    sources.insert(generate_kernel(op->expression, op->maps(signature), true, 132).source);
  }
}

TEST(FusedKernels, CompileInEveryTiling) {
  std::set<std::string> sources;
  for (const Network& network : {recurrent(3), transformer(1), residual(1, DType::bfloat16)}) {
    add_sources(network, sources);
  }
  for (const std::int64_t width : {37, 5000}) {
    const auto loss = [](std::span<const Tensor> in) {
      return sum(sin(layer_norm(dropout(in[0] + in[1], 0.5), in[1], {})));
    };
    add_sources({{{3, width}, {width}}, loss}, sources);
  }
  for (const char* const part : {"kLanes = 8, kColumnRuns = 5", "kRowRuns = 2", "kLanes = 512",
                                 "at.uniform", "at.store_per_row", "at.finish(1"}) {
    EXPECT_THAT(sources, testing::Contains(testing::HasSubstr(part)));
  }
  // The largest blocks also for a GPU with fewer threads to a multiprocessor.
  for (const std::string& source : sources) {
    EXPECT_NE(ops::compile_kernel(source, 90), "");
    if (source.find("kLanes = 512") == std::string::npos) continue;
    EXPECT_NE(ops::compile_kernel(source, 120), "");
  }
}

}  // namespace
}  // namespace reprise::test
