// The build lets the compiler fuse multiplications with additions in this file.

#include "ops/attention/cpu_panel.h"

#include <array>
#include <cstring>

namespace reprise::ops {
namespace {

using Floats4 [[gnu::vector_size(16)]] = float;

// The sums of a patch of `to`, `kRows` high and `kVectors` wide, stay in registers throughout.
template <bool kAdds, class Vector, int kRows, int kVectors>
void add_patch(const Panel& to, const Panel& a, const Panel& b, std::int64_t row,
               std::int64_t column) {
  constexpr std::int64_t kWidth = sizeof(Vector) / sizeof(float);
  std::array<std::array<Vector, kVectors>, kRows> sums{};
  for (std::int64_t k = 0; k < a.columns; ++k) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const float left = a.row(row + i)[k * a.column_stride];
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
        Vector right{};
        std::memcpy(&right, b.row(k) + column + j * kWidth, sizeof(right));
        sums[i][j] += left * right;
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j) {
      float* const place = to.row(row + i) + column + j * kWidth;
      Vector total{};
      if constexpr (kAdds) std::memcpy(&total, place, sizeof(total));
      total += sums[i][j];
      std::memcpy(place, &total, sizeof(total));
    }
  }
}

template <bool kAdds, class Vector, int kVectors>
void add_strip(const Panel& to, const Panel& a, const Panel& b, std::int64_t column) {
  std::int64_t row = 0;
  for (; row + 6 <= to.rows; row += 6) add_patch<kAdds, Vector, 6, kVectors>(to, a, b, row, column);
  for (; row + 4 <= to.rows; row += 4) add_patch<kAdds, Vector, 4, kVectors>(to, a, b, row, column);
  for (; row < to.rows; ++row) add_patch<kAdds, Vector, 1, kVectors>(to, a, b, row, column);
}

// Six rows of `kVectors` sums take three quarters of the registers. The panels are copies, which
// no store can change.
template <bool kAdds, class Vector, int kVectors>
void add_strips(Panel to, Panel a, Panel b) {
  constexpr std::int64_t kStrip = kVectors * sizeof(Vector) / sizeof(float);
  std::int64_t column = 0;
  for (; column < to.columns && column + kStrip <= padded(to.columns); column += kStrip) {
    add_strip<kAdds, Vector, kVectors>(to, a, b, column);
  }
  if constexpr (kStrip > padded(1)) {
    if (column < to.columns) {
      const auto rest = [&](const Panel& whole) {
        return Panel{whole.first + column, whole.rows, whole.columns - column, whole.row_stride};
      };
      add_strips<kAdds, Vector, kVectors / 2>(rest(to), a, rest(b));
    }
  }
}

#ifdef __x86_64__

using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

template <bool kAdds>
[[gnu::target("avx2,fma"), gnu::flatten]] void add_with_avx2(const Panel& to, const Panel& a,
                                                             const Panel& b) {
  add_strips<kAdds, Floats8, 2>(to, a, b);
}

template <bool kAdds>
[[gnu::target("avx512f"), gnu::flatten]] void add_with_avx512(const Panel& to, const Panel& a,
                                                              const Panel& b) {
  add_strips<kAdds, Floats16, 4>(to, a, b);
}

#endif

template <bool kAdds>
void multiply(const Panel& to, const Panel& a, const Panel& b) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) {
    add_with_avx512<kAdds>(to, a, b);
    return;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    add_with_avx2<kAdds>(to, a, b);
    return;
  }
#endif
  add_strips<kAdds, Floats4, 2>(to, a, b);
}

}  // namespace

void add_product(const Panel& to, const Panel& a, const Panel& b) noexcept {
  multiply<true>(to, a, b);
}

void set_product(const Panel& to, const Panel& a, const Panel& b) noexcept {
  multiply<false>(to, a, b);
}

}  // namespace reprise::ops
