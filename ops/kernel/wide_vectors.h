#pragma once

// Runs a loop with the widest vector instructions that this processor has.

#include <array>
#include <cstdint>
#include <functional>
#include <type_traits>

namespace reprise::ops {

#ifdef __x86_64__

template <class Body>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Body& body) {
  body();
}

template <class Body>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void with_avx512(
    const Body& body) {
  body();
}

/// Calls `body`, which is compiled with all that it calls for each set of instructions.
template <class Body>
void with_wide_vectors(const Body& body) {
  // Every processor with the BW subset has the others.
  if (__builtin_cpu_supports("avx512bw")) {
    with_avx512(body);
  } else if (__builtin_cpu_supports("avx2")) {
    with_avx2(body);
  } else {
    body();
  }
}

#else

template <class Body>
void with_wide_vectors(const Body& body) {
  body();
}

#endif

/// Calls `body(std::true_type())` with wide vectors if its operands are `dense`, and else
/// `body(std::false_type())`.
template <class Body>
void with_strides(bool dense, const Body& body) {
  if (dense) {
    with_wide_vectors([&] { body(std::true_type()); });
  } else {
    body(std::false_type());
  }
}

/// Starts to fetch `count` elements into the cache, for runs too short for the processor to
/// foresee.
template <class T>
void prefetch(const T* first, std::int64_t count) {
  constexpr std::int64_t kLine = 64 / sizeof(T);
  for (std::int64_t i = 0; i < count; i += kLine) __builtin_prefetch(first + i, 0, 2);
}

inline constexpr int kLanes = 16;

/// Folds `term(i)` for each `i` below `count` into a fixed number of states, so that vectors of any
/// width give one order.
template <class State, class Term, class Fold>
std::array<State, kLanes> fold_in_lanes(std::int64_t count, State start, const Term& term,
                                        const Fold& fold) {
  std::array<State, kLanes> lanes{};
  lanes.fill(start);
  std::int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) lanes[i] = fold(lanes[i], term(done + i));
  }
  for (; done < count; ++done) lanes[0] = fold(lanes[0], term(done));
  return lanes;
}

/// Folds the lanes by halves, which takes four steps where going along them takes fifteen.
template <class State, class Fold>
State fold_lanes(std::array<State, kLanes> lanes, const Fold& fold) {
#pragma GCC unroll 4
  for (int half = kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < half; ++i) lanes[i] = fold(lanes[i], lanes[i + half]);
  }
  return lanes[0];
}

template <class Term>
double sum_in_lanes(std::int64_t count, const Term& term) {
  const auto lanes =
      fold_in_lanes(count, 0.0, term, [](double sum, float own) { return sum + own; });
  return fold_lanes(lanes, std::plus());
}

}  // namespace reprise::ops
