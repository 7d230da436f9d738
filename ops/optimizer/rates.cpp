#include "ops/optimizer/rates.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "device/step_lock.h"
#include "ops/optimizer/checks.h"
#include "tensor/storage.h"

namespace reprise::ops {
namespace {

void upload_rate(const Tensor& to, double rate, SourceLine where) {
  to.upload(std::array{static_cast<float>(rate)}, {.blocking = false}, where);
}

void check_setting(const runtime::Call& call, double rate) {
  runtime::refuse_while_recording("setting the learning rate", call.label().where);
  require_not_negative(call, "rate", rate);
}

}  // namespace

Rates::Rates(const runtime::Call& call, double base, std::span<const ParameterGroup> groups,
             Ledger& ledger)
    : base_(static_cast<float>(base)),
      all_have_rates_(
          std::ranges::all_of(groups, [](const auto& group) { return group.rate.has_value(); })) {
  require_not_negative(call, "rate", base);
  for (const ParameterGroup& group : groups) {
    const double rate = group.rate.value_or(base);
    require_not_negative(call, "rate", rate);
    rates_.push_back(ledger.add_scalar(fmt::format("rate.{}", rates_.size())));
    upload_rate(rates_.back(), rate, call.label().where);
    ratios_.push_back(group.rate && base == 0 && rate == 0 ? 0 : ratio_of(rate));
  }
  if (groups.size() > 1) stored_ = ledger.add_vector(kRateRatios, std::ssize(groups) + 1);
  store_ratios(call.label().where);
}

void Rates::set_base(const runtime::Call& call, double rate) {
  check_setting(call, rate);
  const SourceLine where = call.label().where;
  const StepLock lock(call.device());
  catch_up(where);
  const auto [least, most] = std::ranges::minmax(ratios_);
  if (ratios_.size() == 1 || (least == most && std::isfinite(most))) {
    std::ranges::fill(ratios_, 1.0F);
  } else if (std::isinf(most)) {
    call.reject(
        "set_rate keeps each group's ratio to the optimizer's rate, but that was zero when a group "
        "got its own: call set_group_rate for each group");
  } else if (std::ranges::count(ratios_, 1.0F) == 0 || (all_have_rates_ && most > 1)) {
    call.reject(
        "every group has a rate of its own, so set_rate cannot tell which is meant: call "
        "set_group_rate for each group");
  }
  for (const float ratio : ratios_) require_not_negative(call, "rate", rate * ratio);
  if (static_cast<float>(rate) > 0) base_ = static_cast<float>(rate);
  for (std::size_t group = 0; group < rates_.size(); ++group) {
    upload_rate(rates_[group], rate * ratios_[group], where);
  }
  store_ratios(where);
}

void Rates::set_group(const runtime::Call& call, std::size_t group, double rate) {
  if (group >= rates_.size()) {
    call.reject(fmt::format("there is no group {}: the last is {}", group, rates_.size() - 1));
  }
  check_setting(call, rate);
  const SourceLine where = call.label().where;
  const StepLock lock(call.device());
  catch_up(where);
  upload_rate(rates_[group], rate, where);
  ratios_[group] = ratio_of(rate);
  store_ratios(where);
}

float Rates::ratio_of(double rate) const {
  const auto own = static_cast<float>(rate);
  if (own == base_) return 1;
  return base_ == 0 ? std::numeric_limits<float>::infinity() : own / base_;
}

std::uint64_t Rates::count_writes() const {
  std::uint64_t count = runtime::TensorAccess::storage(stored_)->version();
  for (const Tensor& rate : rates_) count += runtime::TensorAccess::storage(rate)->version();
  return count;
}

void Rates::catch_up(SourceLine where) {
  if (!stored_.defined() || count_writes() == own_writes_) return;
  std::vector<float> ratios = stored_.to_vector<float>(where);
  std::vector<float> rates;
  rates.reserve(rates_.size());
  for (const Tensor& rate : rates_) rates.push_back(rate.item<float>(where));
  base_ = ratios.back();
  ratios.pop_back();
  ratios_ = std::move(ratios);

  // The rates may have come without their ratios. Then they are what counts, unless all are zero.
  const auto fits = [this](float rate, float ratio) {
    constexpr float kRounding = 1e-5F;
    return std::abs(rate - (base_ * ratio)) <= kRounding * rate;
  };
  if (std::ranges::equal(rates, ratios_, fits)) return;
  const auto follower = std::ranges::find(ratios_, 1.0F);
  const float base = follower == ratios_.end() ? 0 : rates[follower - ratios_.begin()];
  if (base > 0) base_ = base;
  for (std::size_t group = 0; group < rates.size(); ++group) {
    if (base > 0 || rates[group] > 0) ratios_[group] = ratio_of(rates[group]);
  }
}

void Rates::store_ratios(SourceLine where) {
  if (!stored_.defined()) return;
  to_store_.assign(ratios_.begin(), ratios_.end());
  to_store_.push_back(base_);
  stored_.upload(to_store_, {.blocking = false}, where);
  own_writes_ = count_writes();
}

}  // namespace reprise::ops
