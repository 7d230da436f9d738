#include "ops/optimizer/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "base/element.h"
#include "base/text.h"
#include "ops/base/operands.h"
#include "reprise/error.h"
#include "tensor/gradient_note.h"
#include "tensor/storage.h"

namespace reprise::ops {
namespace {

using runtime::Call;

std::string describe_parameter(std::span<const Tensor> parameters, std::size_t index) {
  return fmt::format("parameter {} ({})", index, quote(runtime::name_of(parameters[index])));
}

void require_separate(const Call& call, std::span<const Tensor> parameters) {
  std::vector<std::pair<std::uintptr_t, std::size_t>> by_address;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].layout().element_count() == 0) continue;
    by_address.emplace_back(
        std::bit_cast<std::uintptr_t>(runtime::TensorAccess::address(parameters[i])), i);
  }
  std::ranges::sort(by_address);
  for (std::size_t i = 1; i < by_address.size(); ++i) {
    const std::size_t first = by_address[i - 1].second;
    const std::size_t second = by_address[i].second;
    if (runtime::overlap(parameters[first], parameters[second])) {
      call.reject(fmt::format("{} and {} share memory: list each parameter once",
                              describe_parameter(parameters, first),
                              describe_parameter(parameters, second)));
    }
  }
}

}  // namespace

Call begin_construction(std::string_view name, std::span<const Tensor> parameters,
                        SourceLine where) {
  runtime::refuse_while_recording("making an optimizer", where);
  if (parameters.empty()) {
    throw InvalidArgument(describe(name, scoped_label(name, where)) + ": there are no parameters");
  }
  Call call(name, parameters, where);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!is_floating(parameters[i].dtype())) {
      call.reject(fmt::format("{} is {}, not floating", describe_parameter(parameters, i),
                              to_string(parameters[i].dtype())));
    }
    require_distinct_elements(call, parameters[i]);
  }
  require_separate(call, parameters);
  return call;
}

void require_not_negative(const Call& call, std::string_view option, double value) {
  if (std::isnan(value) || value < 0 || value > std::numeric_limits<float>::max()) {
    call.reject(fmt::format("{} must be finite and not negative, not {}", option, value));
  }
}

void check_gradients(std::string_view name, std::span<const Tensor> parameters,
                     std::span<const Tensor> gradients, SourceLine where) {
  const Call call(name, parameters, where);
  if (gradients.size() != parameters.size()) {
    call.reject(fmt::format("it has {} parameters, but was given {} gradients", parameters.size(),
                            gradients.size()));
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& gradient = gradients[i];
    const auto reject = [&](std::string_view problem) {
      call.reject(fmt::format("the gradient of {} {}", describe_parameter(parameters, i), problem));
    };
    if (!gradient.defined()) reject("is undefined");
    if (gradient.device() != call.device()) reject("is on another device");
    const DType dtype = parameters[i].dtype();
    if ((gradient.dtype() != dtype && gradient.dtype() != DType::float32) ||
        gradient.shape() != parameters[i].shape()) {
      reject(fmt::format("is {}{}, not {}{}", to_string(gradient.dtype()),
                         to_string(gradient.shape()), to_string(dtype),
                         to_string(parameters[i].shape())));
    }
    require_no_partial_overlap(call, parameters[i], gradient);
  }
}

void check_targets(const Call& call, std::span<const Tensor> parameters,
                   std::span<const Tensor> gradients) {
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto note = runtime::note_of(gradients[i]);
    if (!note || note->target.expired() || note->is_for(parameters[i])) continue;
    // One for a tensor outside the optimizer, such as a working copy, may be meant.
    const auto meant = std::ranges::find_if(parameters, [&](const Tensor& other) {
      return other.shape() == gradients[i].shape() && note->is_for(other);
    });
    if (meant == parameters.end()) continue;
    call.reject(fmt::format(
        "{} was given the gradient of {}: take the gradients of the optimizer's parameters()",
        describe_parameter(parameters, i),
        describe_parameter(parameters, meant - parameters.begin())));
  }
}

void check_scaling(const Call& call, std::span<const Tensor> parameters,
                   std::span<const Tensor> gradients, const void* owner) {
  using Extent = runtime::Scaling::Extent;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto note = runtime::note_of(gradients[i]);
    if (!note || note->is_scale) continue;
    const auto [extent, scale] = note->scaling;
    if (extent == Extent::unknown || (extent != Extent::uneven && scale == owner)) continue;
    std::string_view problem = "a loss that another optimizer has scaled";
    if (extent == Extent::none) problem = "a loss that was not scaled, or it was unscaled by hand";
    if (extent == Extent::uneven) {
      problem = "a loss of which only a part was scaled, or that was scaled twice";
    }
    call.reject(fmt::format(
        "the gradient of {} is that of {}: pass the whole loss through this optimizer's scale_loss",
        describe_parameter(parameters, i), problem));
  }
}

}  // namespace reprise::ops
