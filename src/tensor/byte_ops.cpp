#include "tensor/byte_ops.h"

namespace reprise::runtime {
namespace {

class CopyBytes final : public Op {
 public:
  [[nodiscard]] std::string_view kind() const override { return "copy"; }
  [[nodiscard]] bool same_as(const Op& other) const override { return other.kind() == kind(); }

  [[nodiscard]] Kernel prepare(const Device& /*device*/,
                               const Signature& signature) const override {
    return {.launch = [bytes = signature.outputs[0].extent_bytes()](const Launch& launch) {
      launch.stream.copy(launch.outputs[0], launch.inputs[0], bytes);
    }};
  }
};

class ClearBytes final : public Op {
 public:
  [[nodiscard]] std::string_view kind() const override { return "zeros"; }
  [[nodiscard]] bool same_as(const Op& other) const override { return other.kind() == kind(); }

  [[nodiscard]] Kernel prepare(const Device& /*device*/,
                               const Signature& signature) const override {
    return {.launch = [bytes = signature.outputs[0].extent_bytes()](const Launch& launch) {
      launch.stream.clear(launch.outputs[0], bytes);
    }};
  }
};

}  // namespace

std::shared_ptr<const Op> copy_bytes_op() {
  return std::make_shared<CopyBytes>();
}

std::shared_ptr<const Op> clear_bytes_op() {
  return std::make_shared<ClearBytes>();
}

}  // namespace reprise::runtime
