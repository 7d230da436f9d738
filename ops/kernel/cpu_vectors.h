#pragma once

// For each set of instructions: its vector of floats, how one is loaded from any floating dtype,
// and `run`, which calls a body that is compiled for that set with all that it calls.

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <cstring>

#include "base/element.h"

namespace reprise::ops {

struct PlainVectors {
  using Vector [[gnu::vector_size(16)]] = float;
  static constexpr int kWidth = 4;
  static constexpr int kRegisters = 16;

  template <class T>
  static void load(Vector& to, const T* from) {
    to = Vector{to_float(from[0]), to_float(from[1]), to_float(from[2]), to_float(from[3])};
  }
  template <class Body>
  static void run(const Body& body) {
    body();
  }
};

#ifdef __x86_64__

// NOLINTBEGIN(portability-simd-intrinsics): compilers widen 16-bit numbers by halves, or one by
// one.

struct Avx2Vectors {
  using Vector [[gnu::vector_size(32)]] = float;
  static constexpr int kWidth = 8;
  static constexpr int kRegisters = 16;

  static void load(Vector& to, const float* from) { std::memcpy(&to, from, sizeof to); }
  [[gnu::target("avx2")]] static void load(Vector& to, const BFloat16* from) {
    __m128i bits{};
    std::memcpy(&bits, from, sizeof bits);
    to = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
  }
  [[gnu::target("avx2,f16c")]] static void load(Vector& to, const Float16* from) {
    __m128i bits{};
    std::memcpy(&bits, from, sizeof bits);
    to = _mm256_cvtph_ps(bits);
  }
  template <class Body>
  [[gnu::target("avx2,fma,f16c"), gnu::flatten]] static void run(const Body& body) {
    body();
  }
};

// The forms with a mask spare a false warning of GCC 12 about an uninitialized value.
struct Avx512Vectors {
  using Vector [[gnu::vector_size(64)]] = float;
  static constexpr int kWidth = 16;
  static constexpr int kRegisters = 32;
  static constexpr __mmask16 kAll = 0xffff;

  static void load(Vector& to, const float* from) { std::memcpy(&to, from, sizeof to); }
  [[gnu::target("avx512f")]] static void load(Vector& to, const BFloat16* from) {
    __m256i bits{};
    std::memcpy(&bits, from, sizeof bits);
    to = _mm512_castsi512_ps(
        _mm512_maskz_slli_epi32(kAll, _mm512_maskz_cvtepu16_epi32(kAll, bits), 16));
  }
  [[gnu::target("avx512f")]] static void load(Vector& to, const Float16* from) {
    __m256i bits{};
    std::memcpy(&bits, from, sizeof bits);
    to = _mm512_maskz_cvtph_ps(kAll, bits);
  }
  template <class Body>
  [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma"), gnu::flatten]] static void run(
      const Body& body) {
    body();
  }
};

// NOLINTEND(portability-simd-intrinsics)

#endif

/// Calls `function` with a value of the widest of these types that this processor can run.
template <class Function>
auto with_widest_vectors(const Function& function) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw")) return function(Avx512Vectors{});
  // Every processor with these two has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return function(Avx2Vectors{});
  }
#endif
  return function(PlainVectors{});
}

}  // namespace reprise::ops
