#pragma once

// An op is a plain struct of its settings with these members, which `make_op` turns into a node:
//
//   static constexpr std::string_view kKind;
//   double flops(const Signature&) const;
//   Kernel cpu(const Device&, const Signature&) const;   // in its family's cpu.cpp
//   Kernel cuda(const Device&, const Signature&) const;  // in cuda.cpp or cuda.cu
//   bool operator==(const Settings&) const;              // for comparing two recordings
//
// It may also have `arithmetic`, `constants`, `followed_by`, `may_overwrite` and `sources`. Its
// public function checks the operands, and issues it with its gradient through a `Call`.

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/build.h"
#include "record/issue.h"
#include "tensor/op.h"

namespace reprise::ops {

using runtime::Backward;
using runtime::Call;
using runtime::differentiable;
using runtime::GradientRule;
using runtime::Kernel;
using runtime::Launch;
using runtime::Signature;

/// The passes of ops/passes, in their order.
[[nodiscard]] graph::Graph run_passes(graph::Graph graph, const runtime::Rewriting& rewriting);

/// The kernel of `settings` for the backend of `device`.
template <class Settings>
[[nodiscard]] Kernel kernel_for(const Settings& settings, const Device& device,
                                const Signature& signature) {
  if constexpr (kCudaBuilt) {
    if (device.id().kind == DeviceKind::cuda) return settings.cuda(device, signature);
  }
  return settings.cpu(device, signature);
}

template <class Settings>
class OpOf final : public runtime::Op {
 public:
  explicit OpOf(Settings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] const Settings& settings() const { return settings_; }

  [[nodiscard]] std::string_view kind() const override { return Settings::kKind; }

  [[nodiscard]] Kernel prepare(const Device& device, const Signature& signature) const override {
    return kernel_for(settings_, device, signature);
  }

  [[nodiscard]] std::vector<std::string> sources(const Device& device,
                                                 const Signature& signature) const override {
    if constexpr (kCudaBuilt && requires { settings_.sources(device, signature); }) {
      return settings_.sources(device, signature);
    } else {
      return {};
    }
  }

  [[nodiscard]] bool same_as(const Op& other) const override {
    const auto* const later = dynamic_cast<const OpOf*>(&other);
    return later != nullptr && later->settings_ == settings_;
  }

  [[nodiscard]] double flops(const Signature& signature) const override {
    return settings_.flops(signature);
  }

  [[nodiscard]] std::string_view arithmetic(const Device& device,
                                            const Signature& signature) const override {
    if constexpr (requires { settings_.arithmetic(device, signature); }) {
      return settings_.arithmetic(device, signature);
    } else {
      return Op::arithmetic(device, signature);
    }
  }

  [[nodiscard]] std::vector<float> constants() const override {
    if constexpr (requires { settings_.constants(); }) {
      return settings_.constants();
    } else {
      return {};
    }
  }

  [[nodiscard]] std::shared_ptr<const Operation> followed_by(const Operation& next) const override {
    if constexpr (requires { settings_.followed_by(next); }) {
      return settings_.followed_by(next);
    } else {
      return nullptr;
    }
  }

  [[nodiscard]] bool may_overwrite(std::size_t read, std::size_t write) const override {
    if constexpr (requires { settings_.may_overwrite(read, write); }) {
      return settings_.may_overwrite(read, write);
    } else {
      return false;
    }
  }

  [[nodiscard]] runtime::Rewriter rewriter() const override { return run_passes; }

 private:
  Settings settings_;
};

template <class Settings>
[[nodiscard]] std::shared_ptr<const runtime::Op> make_op(Settings settings) {
  return std::make_shared<const OpOf<Settings>>(std::move(settings));
}

/// Null unless the op of `node` is made of `Settings`.
template <class Settings>
[[nodiscard]] const Settings* settings_of(const graph::Node& node) {
  const auto* const op = dynamic_cast<const OpOf<Settings>*>(node.operation.get());
  return op == nullptr ? nullptr : &op->settings();
}

}  // namespace reprise::ops
