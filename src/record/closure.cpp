#include "record/closure.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>
#include <optional>
#include <utility>

#include "base/build.h"
#include "base/layout.h"
#include "base/text.h"
#include "device/device_state.h"
#include "device/recording_mark.h"
#include "memory/heap.h"
#include "record/issue.h"
#include "reprise/device.h"
#include "reprise/error.h"
#include "reprise/retain.h"
#include "tensor/storage.h"

namespace reprise {
namespace runtime {
namespace {

// The keys of `Ceilings::flops_per_second`.
constexpr std::array<std::string_view, 4> kArithmetics{"float32", "tf32", "bfloat16", "float16"};
// The most that a profile file holds.
constexpr double kMostFlops = 1e30;

class ClosureOp final : public Op {
 public:
  ClosureOp(ExecOptions options, Closure closure)
      : flops_(options.flops),
        arithmetic_(options.arithmetic),
        options_(std::move(options)),
        closure_(std::move(closure)) {}

  [[nodiscard]] std::string_view kind() const override { return "closure"; }
  [[nodiscard]] bool capturable() const override { return options_.capturable; }
  [[nodiscard]] bool opaque() const override { return true; }
  [[nodiscard]] double flops(const Signature& /*signature*/) const override { return flops_; }

  [[nodiscard]] std::string_view arithmetic(const Device& device,
                                            const Signature& signature) const override {
    return device.id().kind == DeviceKind::cpu ? Op::arithmetic(device, signature) : arithmetic_;
  }

  [[nodiscard]] bool same_as(const Op& other) const override {
    const auto* const later = dynamic_cast<const ClosureOp*>(&other);
    return later != nullptr && later->closure_.target_type() == closure_.target_type() &&
           later->options_.capturable == options_.capturable &&
           later->options_.scratch_bytes == options_.scratch_bytes &&
           later->options_.blas_workspace_bytes == options_.blas_workspace_bytes &&
           later->flops_ == flops_ && later->arithmetic_ == arithmetic_;
  }

  // The later function knows its operands by the later recording's tensors.
  [[nodiscard]] bool adopt(const Op& later) const override {
    const auto& other = dynamic_cast<const ClosureOp&>(later);
    std::swap(options_, other.options_);
    std::swap(closure_, other.closure_);
    return options_.capturable;
  }

  [[nodiscard]] Kernel prepare(const Device& device,
                               const Signature& /*signature*/) const override {
    const bool on_gpu = device.id().kind == DeviceKind::cuda;
    const std::size_t blas_offset = align_up(options_.scratch_bytes, kBlockAlignment);
    const std::size_t blas_bytes = on_gpu ? options_.blas_workspace_bytes : 0;
    return {.launch =
                [this, blas_offset, blas_bytes, on_gpu](const Launch& launch) {
                  auto* const workspace = static_cast<std::byte*>(launch.workspace);
                  ClosureCall call{.options = options_,
                                   .launch = launch,
                                   .stream = Stream(launch.stream.shared_from_this()),
                                   .scratch = {workspace, options_.scratch_bytes},
                                   .blas_workspace = {workspace + blas_offset, blas_bytes}};
                  Context context(call);
                  invoke(context, on_gpu);
                },
            .workspace_bytes = blas_offset + blas_bytes};
  }

 private:
  void invoke(Context& context, bool on_gpu) const {
    // What a capture would miss is refused on every path, so that eager work finds the mistake too.
    std::optional<CaptureMark> mark;
    if (options_.capturable) mark.emplace();
    try {
      if (!on_gpu) {
        closure_(context);
      } else if constexpr (kCudaBuilt) {
        call_on_cuda(closure_, context);
      }
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      std::throw_with_nested(ClosureError(error.what()));
    } catch (...) {
      if (!std::current_exception()) throw;  // The thread is being cancelled.
      std::throw_with_nested(ClosureError("it threw something that is not a std::exception"));
    }
  }

  // Copies, since another thread may make a report while `adopt` replaces the options.
  double flops_;
  std::string arithmetic_;
  mutable ExecOptions options_;
  mutable Closure closure_;
};

// The address of `tensor`, if it lies within one of `declared`.
std::optional<void*> locate(const Tensor& tensor, const std::vector<Tensor>& declared,
                            std::span<void* const> addresses) {
  for (std::size_t index = 0; index < declared.size(); ++index) {
    if (const std::optional<std::size_t> offset = offset_within(declared[index], tensor)) {
      return static_cast<std::byte*>(addresses[index]) + *offset;
    }
  }
  return std::nullopt;
}

void* checked_address(std::optional<void*> address, const Tensor& tensor,
                      std::optional<DType> dtype, std::string_view list) {
  if (address && dtype.value_or(tensor.dtype()) == tensor.dtype()) return *address;
  const std::string name = describe("tensor", TensorAccess::storage(tensor)->label());
  if (!address) throw InvalidArgument(fmt::format("{} is not among its declared {}", name, list));
  throw InvalidArgument(fmt::format("{} holds {}, not {}", name, to_string(tensor.dtype()),
                                    to_string(dtype.value_or(tensor.dtype()))));
}

}  // namespace
}  // namespace runtime

const void* Context::read_address(const Tensor& tensor, std::optional<DType> dtype) const {
  std::optional<void*> address =
      runtime::locate(tensor, impl_->options.reads, impl_->launch.inputs);
  if (!address) address = runtime::locate(tensor, impl_->options.writes, impl_->launch.outputs);
  return runtime::checked_address(address, tensor, dtype, "reads or writes");
}

void* Context::write_address(const Tensor& tensor, std::optional<DType> dtype) const {
  return runtime::checked_address(
      runtime::locate(tensor, impl_->options.writes, impl_->launch.outputs), tensor, dtype,
      "writes");
}

std::span<std::byte> Context::scratch() const {
  return impl_->scratch;
}

const Stream& Context::stream() const {
  return impl_->stream;
}

std::shared_ptr<const void> retain_memory(const Device& device, const void* address) {
  return device.impl().heap().retain(address);
}

void Device::exec(std::string_view name, const ExecOptions& options, Closure closure,
                  SourceLine where) const {
  const runtime::Call call("closure", *this, scoped_label(name, where));
  if (name.empty()) call.reject("it needs a name");
  if (!closure) call.reject("the function is empty");
  if (options.scratch_bytes >= kSizeLimitBytes || options.blas_workspace_bytes >= kSizeLimitBytes) {
    call.reject("its scratch and workspace must each be less than 2^62 bytes");
  }
  if (std::isnan(options.flops) || options.flops < 0 || options.flops > runtime::kMostFlops) {
    call.reject(
        fmt::format("its flops must be from 0 to {}, not {}", runtime::kMostFlops, options.flops));
  }
  if (std::ranges::count(runtime::kArithmetics, options.arithmetic) == 0) {
    call.reject(fmt::format("its arithmetic must be one of {}, not {}",
                            fmt::join(runtime::kArithmetics, ", "), quote(options.arithmetic)));
  }
  call.apply_in_place(std::make_shared<runtime::ClosureOp>(options, std::move(closure)),
                      options.reads, options.writes, options.stream);
}

}  // namespace reprise
