#include "ops/index_check/fault_flag.h"

#include <string>
#include <string_view>

#include "device/device_state.h"
#include "device/error_flag.h"
#include "record/issue.h"
#include "reprise/optimizers.h"

namespace reprise {
namespace {

constexpr std::string_view kName = "flag of a bad index";

}  // namespace

Tensor bad_index_flag(const Device& device, SourceLine where) {
  Tensor flag = device.borrow(device.impl().error_flag().index_fault_flag(device),
                              Layout::dense({}), {}, where);
  runtime::set_name(flag, std::string(kName));
  return flag;
}

namespace ops {

bool is_fault_flag(const ir::Value& value) {
  return value.external && value.name == kName;
}

std::optional<graph::BufferId> fault_flag_in(const graph::Graph& graph) {
  for (const graph::Node& node : graph.nodes) {
    for (const graph::Operand& read : node.reads) {
      const graph::Buffer& buffer = graph.buffers[read.buffer];
      if (buffer.residence == graph::Residence::external && buffer.name == kName) {
        return read.buffer;
      }
    }
  }
  return std::nullopt;
}

}  // namespace ops
}  // namespace reprise
