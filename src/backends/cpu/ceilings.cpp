#include "backends/cpu/ceilings.h"

#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "backends/forks.h"
#include "backends/measurement.h"

namespace reprise::cpu {
namespace {

// The innermost loop of a matrix product keeps a tile of sums in registers. Twelve vectors are
// enough to keep the multipliers busy, and leave room for the operands in sixteen registers.
constexpr std::size_t kRows = 6;
constexpr std::size_t kVectors = 2;
constexpr std::size_t kDepth = 128;
constexpr std::size_t kWidest = 16;
constexpr std::size_t kRounds = 2048;

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// Returns the operations that it did.
template <class Vector>
[[gnu::always_inline]] inline double multiply_tile(const float* left, const float* right) {
  constexpr std::size_t kWidth = sizeof(Vector) / sizeof(float);
  std::array<Vector, kRows * kVectors> sums{};
  for (std::size_t step = 0; step < kRounds * kDepth; ++step) {
    const std::size_t k = step % kDepth;
#pragma GCC unroll 12
    for (std::size_t sum = 0; sum < sums.size(); ++sum) {
      Vector column;
      std::memcpy(&column, right + (k * kVectors + sum % kVectors) * kWidth, sizeof column);
      sums[sum] += left[k * kRows + sum / kVectors] * column;
    }
  }
  Vector total{};
#pragma GCC unroll 12
  for (const Vector& sum : sums) total += sum;
  [[maybe_unused]] const volatile Vector kept = total;
  return 2.0 * kRounds * kDepth * kRows * kVectors * kWidth;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] double multiply_with_avx512(const float* left, const float* right) {
  return multiply_tile<Floats16>(left, right);
}

[[gnu::target("avx2,fma")]] double multiply_with_avx2(const float* left, const float* right) {
  return multiply_tile<Floats8>(left, right);
}
#endif

double multiply(const float* left, const float* right) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return multiply_with_avx512(left, right);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return multiply_with_avx2(left, right);
  }
#endif
  return multiply_tile<Floats4>(left, right);
}

}  // namespace

double measure_bandwidth(backend::Stream& stream, const memory::Source& memory) {
  constexpr std::size_t kMiB = std::size_t{1} << 20U;
  constexpr std::size_t kLeastMiB = 32;
  const auto cache_bytes = static_cast<std::size_t>(std::max(0L, sysconf(_SC_LEVEL3_CACHE_SIZE)));
  // A few threads reach only a part of a large processor's cache, and new pages are slow to get.
  const std::size_t pieces = kLeastMiB * std::clamp<std::size_t>(2 * cache_bytes / kMiB / kLeastMiB,
                                                                 1, omp_get_max_threads());
  const Loan loan(memory, 2 * pieces * kMiB);
  std::byte* const from = loan.bytes().data();
  std::byte* const to = from + pieces * kMiB;

  // Pages that were never written are all one page of zeros, which stays in the cache.
  with_live_team([=] {
#pragma omp parallel for schedule(static)
    for (std::size_t piece = 0; piece < pieces; ++piece) std::memset(from + piece * kMiB, 1, kMiB);
  });
  const auto copy = [=] {
#pragma omp parallel for schedule(static)
    for (std::size_t piece = 0; piece < pieces; ++piece) {
      std::memcpy(to + piece * kMiB, from + piece * kMiB, kMiB);
    }
  };
  Microseconds time{};
  with_live_team([&] { time = best_time(stream, copy); });
  return per_second(static_cast<double>(loan.bytes().size()), time);
}

double measure_matmul_rate(backend::Stream& stream) {
  const std::vector<float> left = random_operands(kDepth * kRows);
  const std::vector<float> right = random_operands(kDepth * kVectors * kWidest);
  double flops = 0;
  const auto multiply_on_all = [&] {
    double total = 0;
#pragma omp parallel reduction(+ : total)
    total += multiply(left.data(), right.data());
    flops = total;
  };
  Microseconds time{};
  with_live_team([&] { time = best_time(stream, multiply_on_all); });
  return per_second(flops, time);
}

}  // namespace reprise::cpu
