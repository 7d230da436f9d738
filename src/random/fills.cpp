#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "base/build.h"
#include "base/strides.h"
#include "device/device_state.h"
#include "random/draw.h"
#include "random/kernels.h"
#include "record/issue.h"
#include "reprise/random.h"
#include "tensor/history.h"

namespace reprise {
namespace {

using random::Distribution;

class FillOp final : public runtime::Op {
 public:
  explicit FillOp(const random::Fill& fill) : fill_(fill) {}

  [[nodiscard]] std::string_view kind() const override { return "random"; }

  [[nodiscard]] bool same_as(const Op& other) const override {
    const auto* const later = dynamic_cast<const FillOp*>(&other);
    return later != nullptr && later->fill_ == fill_;
  }

  [[nodiscard]] runtime::Kernel prepare(const Device& device,
                                        const runtime::Signature& signature) const override {
    const DType dtype = signature.outputs[0].dtype;
    if constexpr (kCudaBuilt) {
      if (device.id().kind == DeviceKind::cuda) return {.launch = fill_on_cuda(fill_, dtype)};
    }
    return {.launch = fill_on_cpu(fill_, dtype)};
  }

 private:
  random::Fill fill_;
};

bool fits_float(double value) {
  return std::abs(value) <= std::numeric_limits<float>::max();
}

// Ranks must start from one model, and no optimizer aligns the parameters that are frozen.
std::uint64_t key_shift_for(const Tensor& tensor) {
  if (KeyedDraws::current() != nullptr) return 0;
  const std::shared_ptr<runtime::Origin> origin = runtime::lineage_of(tensor).origin;
  const bool is_parameter = origin && origin->shows_leaf;
  return is_parameter ? random::key_shift_of(tensor.device().impl().random_sequence()) : 0;
}

int fraction_bits_of(DType dtype) {
  return for_floating_type(dtype, 23, 7, 10);
}

// The finite values of a floating dtype.
class Grid {
 public:
  explicit Grid(DType dtype)
      : fraction_bits_(fraction_bits_of(dtype)),
        top_exponent_(for_floating_type(dtype, 127, 127, 15)) {}

  [[nodiscard]] double largest() const {
    return std::ldexp(2 - std::ldexp(1.0, -fraction_bits_), top_exponent_);
  }
  [[nodiscard]] double nearest(double x) const { return std::nearbyint(x / gap(x)) * gap(x); }
  [[nodiscard]] double at_least(double x) const { return std::ceil(x / gap(x)) * gap(x); }
  [[nodiscard]] double below(double x) const {
    return -at_least(std::nextafter(-x, std::numeric_limits<double>::infinity()));
  }

 private:
  [[nodiscard]] double gap(double x) const {
    return std::ldexp(1.0, std::max(std::ilogb(x), 1 - top_exponent_) - fraction_bits_);
  }

  int fraction_bits_;
  int top_exponent_;
};

void require_fillable(const runtime::Call& call, const Tensor& tensor) {
  if (!is_floating(tensor.dtype()) || !fills_extent(tensor.layout())) {
    call.reject(fmt::format("it fills a floating tensor without gaps or repeats, not {}",
                            to_string(tensor.layout())));
  }
}

void issue_fill(const runtime::Call& call, const Tensor& tensor, random::Fill fill) {
  const random::Draw draw = random::next_draw(call.device(), call.label().where);
  fill.draw_offset = draw.offset;
  fill.count = tensor.layout().element_count();
  fill.key_shift = key_shift_for(tensor);
  call.apply_in_place(std::make_shared<FillOp>(fill), {&draw.key, 1}, {&tensor, 1});
}

}  // namespace

void fill_uniform(const Tensor& tensor, double low, double high, SourceLine where) {
  const runtime::Call call("fill_uniform", {tensor}, where);
  if (!fits_float(low) || !fits_float(high) || !fits_float(high - low) || low > high) {
    call.reject(fmt::format("it needs finite bounds with low <= high, not {} and {}", low, high));
  }
  require_fillable(call, tensor);
  const Grid grid(tensor.dtype());
  if (std::max(-low, high) > grid.largest()) {
    call.reject(fmt::format("the bounds {} and {} pass {}, the largest {}: use float32", low, high,
                            grid.largest(), to_string(tensor.dtype())));
  }
  double least = grid.nearest(low);
  double greatest = least;
  if (low < high) {
    least = grid.at_least(low);
    if (least >= high) {
      call.reject(fmt::format("{} has no value from {} to below {}: widen the bounds",
                              to_string(tensor.dtype()), low, high));
    }
    // A comparison in the dtype sees `high` rounded, so the elements stay below that too.
    greatest = std::max(least, grid.below(grid.nearest(high)));
  }
  issue_fill(call, tensor,
             {.distribution = Distribution::uniform,
              .offset = static_cast<float>(low),
              .scale = static_cast<float>(high - low),
              .least = static_cast<float>(least),
              .greatest = static_cast<float>(greatest)});
}

void fill_normal(const Tensor& tensor, double mean, double deviation, SourceLine where) {
  const runtime::Call call("fill_normal", {tensor}, where);
  if (!fits_float(mean) || !fits_float(deviation) || deviation < 0) {
    call.reject(fmt::format("it needs a finite mean and a finite deviation >= 0, not {} and {}",
                            mean, deviation));
  }
  require_fillable(call, tensor);
  const double largest = Grid(tensor.dtype()).largest();
  if (std::abs(mean) + random::kWidestNormal * deviation > largest) {
    call.reject(fmt::format(
        "with the mean {} and the deviation {}, a draw could pass {}, the largest {}: make them "
        "smaller",
        mean, deviation, largest, to_string(tensor.dtype())));
  }
  issue_fill(call, tensor,
             {.distribution = Distribution::normal,
              .offset = static_cast<float>(mean),
              .scale = static_cast<float>(deviation),
              .least = static_cast<float>(-largest),
              .greatest = static_cast<float>(largest)});
}

void fill_bernoulli(const Tensor& tensor, double probability, SourceLine where) {
  const runtime::Call call("fill_bernoulli", {tensor}, where);
  if (std::isnan(probability) || probability < 0 || probability > 1) {
    call.reject(fmt::format("it needs a probability from 0 to 1, not {}", probability));
  }
  require_fillable(call, tensor);
  // The draws are multiples of 2^-24, and that of zero lies below any probability, however small.
  const double threshold = std::nearbyint(probability * 0x1p24) * 0x1p-24;
  issue_fill(call, tensor,
             {.distribution = Distribution::bernoulli, .scale = static_cast<float>(threshold)});
}

}  // namespace reprise
