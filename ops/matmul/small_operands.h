#pragma once

// What the host tells the kernel of small_tile.cuh. NVRTC compiles this file too.

namespace reprise::ops::small_tile {

inline constexpr int kWarpSize = 32;
inline constexpr int kWarps = 8;
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kTile = 32;
inline constexpr int kStretch = 16;

enum class Packing : unsigned char { along_inner_axis, across_lines, none };

/// An operand, as `count` lines along the inner axis: the left one's rows or the right one's
/// columns.
struct Lines {
  const float* data = nullptr;
  int count = 0;
  int line_stride = 0;
  int inner_stride = 0;
};

struct Operands {
  Lines left;
  Lines right;
  int inner = 0;
  const float* bias = nullptr;
  bool is_right_settled = false;  ///< As `Launch::settled`.
};

template <int kTerms>
struct Job {
  Operands terms[kTerms];  // NOLINT(*-avoid-c-arrays): NVRTC has no <array>.
};

}  // namespace reprise::ops::small_tile
