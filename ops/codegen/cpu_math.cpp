// The build lets the compiler fuse multiplications with additions here.

#include "ops/codegen/cpu_math.h"

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "ops/codegen/cpu_series.h"
#include "ops/kernel/cpu_vectors.h"
#include "ops/kernel/wide_vectors.h"

namespace reprise::ops {
namespace {

constexpr int kRun = 16;

template <auto kFunction>
auto call(float a, float b) {
  if constexpr (std::is_invocable_v<decltype(kFunction), float>) {
    return kFunction(a);
  } else {
    return kFunction(a, b);
  }
}

// `count` is a multiple of `kRun`.
template <auto kFunction>
[[gnu::noinline]] void over_runs(float* to, const float* a, const float* b, int count) {
  with_widest_vectors([=]<class Vectors>(Vectors) {
    Vectors::run([=] {
      for (int start = 0; start < count; start += kRun) {
#pragma omp simd
        for (int i = 0; i < kRun; ++i) to[start + i] = call<kFunction>(a[start + i], b[start + i]);
      }
    });
  });
}

// The last few elements pass through the same loop, since another might be fused differently.
template <auto kFunction>
void over_all(float* to, const float* a, const float* b, int count) {
  const int whole = count / kRun * kRun;
  over_runs<kFunction>(to, a, b, whole);
  if (whole == count) return;
  std::array<std::array<float, kRun>, 3> last{};
  std::copy(a + whole, a + count, last[0].begin());
  std::copy(b + whole, b + count, last[1].begin());
  over_runs<kFunction>(last[2].data(), last[0].data(), last[1].data(), kRun);
  std::copy_n(last[2].begin(), count - whole, to + whole);
}

// `kQuick` on all elements, and then `kGeneral` on the rare ones where `kHolds` says that it must.
template <auto kQuick, auto kHolds = nullptr, auto kGeneral = nullptr>
void over_tile(void* result, const std::array<const void*, 3>& operands, int count) {
  auto* const to = static_cast<float*>(result);
  const auto* const a = static_cast<const float*>(operands[0]);
  const auto* const b =
      std::is_invocable_v<decltype(kQuick), float> ? a : static_cast<const float*>(operands[1]);
  over_all<kQuick>(to, a, b, count);
  if constexpr (!std::is_null_pointer_v<decltype(kHolds)>) {
    int held = 0;
    with_wide_vectors([=, &held] {
      int sum = 0;
      for (int i = 0; i < count; ++i) sum += call<kHolds>(a[i], b[i]) ? 1 : 0;
      held = sum;
    });
    for (int i = 0; held < count && i < count; ++i) {
      if (!call<kHolds>(a[i], b[i])) to[i] = call<kGeneral>(a[i], b[i]);
    }
  }
}

constexpr auto kLoops = [] {
  std::array<void (*)(void*, const std::array<const void*, 3>&, int), kFunctionCount> table{};
  const auto loop_of = [&](Function function) -> auto& {
    return table[static_cast<int>(function)];
  };
  loop_of(Function::exp) = over_tile<scalar::exp>;
  loop_of(Function::tanh) = over_tile<scalar::tanh>;
  loop_of(Function::sigmoid) = over_tile<scalar::sigmoid>;
  loop_of(Function::silu) = over_tile<scalar::silu>;
  loop_of(Function::silu_slope) = over_tile<scalar::silu_slope>;
  loop_of(Function::gelu_tanh) = over_tile<scalar::gelu_tanh>;
  loop_of(Function::gelu_tanh_slope) = over_tile<scalar::gelu_tanh_slope>;
  loop_of(Function::expm1) = over_tile<series::expm1>;
  loop_of(Function::log) = over_tile<series::log>;
  loop_of(Function::log1p) = over_tile<series::log1p>;
  loop_of(Function::erf) = over_tile<series::erf>;
  loop_of(Function::gelu) = over_tile<series::gelu>;
  loop_of(Function::gelu_slope) = over_tile<series::gelu_slope>;
  loop_of(Function::sin) = over_tile<series::sin, series::is_small_angle, scalar::sin>;
  loop_of(Function::cos) = over_tile<series::cos, series::is_small_angle, scalar::cos>;
  loop_of(Function::pow) = over_tile<series::pow, series::are_finite, scalar::pow>;
  loop_of(Function::remainder) =
      over_tile<series::remainder, series::has_small_quotient, scalar::remainder>;
  loop_of(Function::floor_divide) =
      over_tile<series::floor_divide, series::has_small_quotient, scalar::floor_divide>;
  return table;
}();

}  // namespace

void costly_over_tile(Function function, void* result, const std::array<const void*, 3>& operands,
                      int count) noexcept {
  kLoops[static_cast<std::size_t>(function)](result, operands, count);
}

}  // namespace reprise::ops
