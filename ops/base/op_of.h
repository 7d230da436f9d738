#pragma once

// An op is a plain struct of its settings with these members, which `make_op` turns into a node:
//
//   static constexpr std::string_view kKind;
//   double flops(const Signature&) const;
//   Kernel cpu(const Device&, const Signature&) const;   // in its family's cpu.cpp
//   Kernel cuda(const Device&, const Signature&) const;  // in cuda.cpp or cuda.cu
//   bool operator==(const Settings&) const;              // for comparing two recordings
//
// It may also have `arithmetic`, `constants`, `detail`, `may_overwrite`, `sources` and `takes`. A
// composite has `expand`, and needs no kernels, and an op that passes make only for a GPU has no
// `cpu`. Its public function checks the operands, and issues it with its gradient through a `Call`.

#include <memory>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "base/build.h"
#include "record/issue.h"
#include "reprise/error.h"
#include "tensor/op.h"

namespace reprise::ops {

using runtime::Backward;
using runtime::Call;
using runtime::differentiable;
using runtime::GradientRule;
using runtime::Kernel;
using runtime::Launch;
using runtime::Signature;

/// Adds those of ops/passes.
void add_own_passes(runtime::OpPasses& passes);

/// The kernel of `settings` for the backend of `device`.
template <class Settings>
[[nodiscard]] Kernel kernel_for(const Settings& settings, const Device& device,
                                const Signature& signature) {
  if constexpr (kCudaBuilt) {
    if (device.id().kind == DeviceKind::cuda) return settings.cuda(device, signature);
  }
  return settings.cpu(device, signature);
}

// NOLINTBEGIN(portability-template-virtual-member-function): each is valid for any settings.
template <class Settings>
class OpOf final : public runtime::Op {
 public:
  explicit OpOf(Settings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] const Settings& settings() const { return settings_; }

  [[nodiscard]] std::string_view kind() const override { return Settings::kKind; }

  [[nodiscard]] Kernel prepare(const Device& device, const Signature& signature) const override {
    if constexpr (requires { &Settings::cpu; }) {
      return kernel_for(settings_, device, signature);
    } else if constexpr (kCudaBuilt && requires { &Settings::cuda; }) {
      return settings_.cuda(device, signature);
    } else {
      throw InternalError(std::string(kind()) + " has no kernel");
    }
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

  [[nodiscard]] std::string detail() const override {
    if constexpr (requires { settings_.detail(); }) {
      return settings_.detail();
    } else {
      return {};
    }
  }

  [[nodiscard]] bool takes(const Device& device, const Signature& signature) const override {
    if constexpr (requires { settings_.takes(device, signature); }) {
      return settings_.takes(device, signature);
    } else {
      return false;
    }
  }

  [[nodiscard]] bool is_composite() const override {
    return requires { &Settings::expand; };
  }

  [[nodiscard]] std::vector<Tensor> expand(const Call& call, std::span<const Tensor> inputs,
                                           std::span<const Layout> outputs) const override {
    if constexpr (requires { &Settings::expand; }) {
      return settings_.expand(call, inputs, outputs);
    } else {
      return {};
    }
  }

  [[nodiscard]] bool may_overwrite(std::size_t read, std::size_t write) const override {
    if constexpr (requires { settings_.may_overwrite(read, write); }) {
      return settings_.may_overwrite(read, write);
    } else {
      return false;
    }
  }

  void add_passes(runtime::OpPasses& passes) const override { add_own_passes(passes); }

 private:
  Settings settings_;
};
// NOLINTEND(portability-template-virtual-member-function)

template <class Settings>
[[nodiscard]] std::shared_ptr<const runtime::Op> make_op(Settings settings) {
  return std::make_shared<const OpOf<Settings>>(std::move(settings));
}

/// Null unless the operation of `op`, a node or an op of a value graph, is made of `Settings`.
template <class Settings>
[[nodiscard]] const Settings* settings_of(const auto& op) {
  const graph::Operation* const operation = op.operation.get();
  if (operation == nullptr || typeid(*operation) != typeid(OpOf<Settings>)) return nullptr;
  return &static_cast<const OpOf<Settings>*>(operation)->settings();
}

}  // namespace reprise::ops
