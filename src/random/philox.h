#pragma once

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), which gives the bits of cuRAND's generator
// of that name. It includes nothing, so that the host compiler, nvcc and NVRTC can all take it.

#ifdef __CUDACC__
#define REPRISE_PHILOX __host__ __device__ inline
#else
#define REPRISE_PHILOX inline
#endif

namespace reprise::random {

/// Element `i` of a draw takes word `i % 4` of group `i / 4`.
struct RandomBits {
  unsigned word[4];  // NOLINT(*-avoid-c-arrays): NVRTC has no <array>.
};

/// What `curand4` gives after `curand_init(seed, draw, 4 * group)`.
REPRISE_PHILOX RandomBits random_bits(unsigned long long seed, unsigned long long draw,
                                      unsigned long long group) {
  RandomBits bits{{static_cast<unsigned>(group), static_cast<unsigned>(group >> 32U),
                   static_cast<unsigned>(draw), static_cast<unsigned>(draw >> 32U)}};
  auto key_low = static_cast<unsigned>(seed);
  auto key_high = static_cast<unsigned>(seed >> 32U);
  for (int round = 0; round < 10; ++round) {
    const unsigned long long first = 0xD2511F53ULL * bits.word[0];
    const unsigned long long second = 0xCD9E8D57ULL * bits.word[2];
    bits = {{static_cast<unsigned>(second >> 32U) ^ bits.word[1] ^ key_low,
             static_cast<unsigned>(second),
             static_cast<unsigned>(first >> 32U) ^ bits.word[3] ^ key_high,
             static_cast<unsigned>(first)}};
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
  return bits;
}

/// A multiple of 2^-24 in [0, 1), exact on every backend.
REPRISE_PHILOX float unit_interval(unsigned word) {
  return static_cast<float>(word >> 8U) * 0x1p-24F;
}

}  // namespace reprise::random
