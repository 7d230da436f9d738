// A 16-bit matmul on tensor cores whose rows may start at any element. A block makes a tile of
// 64 × 64. Operands and result pass through shared memory, so that a warp always moves neighbouring
// elements, where cuBLASLt's kernels for such rows take several times as long as their bytes.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "ops/kernel/cuda_launch.cuh"
#include "ops/kernel/index_map.h"
#include "ops/matmul/matmul.h"

namespace reprise::ops {
namespace {

constexpr int kWarpSize = 32;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTile = 64;
constexpr int kPack = 8;
constexpr int kStep = 16;  // Along the inner axis, and of a warp's rows.

using Bits = std::uint16_t;
using Fragments = Pack<unsigned, 4>;

/// One operand in memory, as lines of neighbouring elements.
struct Lines {
  Bits* data = nullptr;
  std::int64_t batch_stride = 0;
  int leading = 0;
  bool packed = false;  ///< Whether its lines are whole aligned packs.
};

struct Job {
  Lines left;
  Lines right;
  Lines result;
  int m = 0;
  int n = 0;
  int k = 0;
  unsigned row_tiles = 1;
  unsigned column_tiles = 1;
};

/// The part of an operand from one place on, of which a tile takes at most `kTile` each way.
struct Corner {
  Bits* first;
  int lines;
  int length;
  int leading;
  bool packed;

  __device__ Corner(const Lines& of, unsigned batch, int line, int all_lines, int place, int all)
      : first(of.data + batch * of.batch_stride + std::int64_t{line} * of.leading + place),
        lines(min(all_lines - line, kTile)),
        length(min(all - place, kTile)),
        leading(of.leading),
        packed(of.packed) {}
};

class SharedTile {
 public:
  /// Zeros fill it up.
  __device__ void load(const Corner& from) {
    if (from.packed) {
      move<Pack<Bits, kPack>, true>(from);
    } else {
      move<Bits, true>(from);
    }
  }

  __device__ void store(const Corner& to) {
    if (to.packed) {
      move<Pack<Bits, kPack>, false>(to);
    } else {
      move<Bits, false>(to);
    }
  }

  /// The four matrices of 8 × 8 from `row` and `column` on, down first. The tile's lines are the
  /// rows, or with `kTurned` the columns.
  template <bool kTurned>
  __device__ Fragments fragments(int row, int column) const {
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    row += lane / 8 % 2 * 8;
    column += lane / 16 * 8;
    const Bits* const line =
        kTurned ? &bits_[column + lane % 8][row] : &bits_[row + lane % 8][column];
    const auto address = static_cast<unsigned>(__cvta_generic_to_shared(line));
    Fragments r;
    if constexpr (kTurned) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(r.lane[0]), "=r"(r.lane[1]), "=r"(r.lane[2]), "=r"(r.lane[3])
                   : "r"(address));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(r.lane[0]), "=r"(r.lane[1]), "=r"(r.lane[2]), "=r"(r.lane[3])
                   : "r"(address));
    }
    return r;
  }

  __device__ void set_pair(int row, int column, Bits low, Bits high) {
    *reinterpret_cast<Pack<Bits, 2>*>(&bits_[row][column]) = {low, high};
  }

 private:
  // A thread keeps its place in the lines, and has all its loads under way at once.
  template <class Word, bool kLoads>
  __device__ void move(const Corner& other) {
    constexpr int kWidth = sizeof(Word) / sizeof(Bits);
    constexpr int kAbreast = kTile / kWidth;
    constexpr int kLinesAtOnce = kThreads / kAbreast;
    constexpr int kTurns = kTile / kLinesAtOnce;
    const int place = static_cast<int>(threadIdx.x) % kAbreast * kWidth;
    const int line = static_cast<int>(threadIdx.x) / kAbreast;
    const int lines_left = place < other.length ? other.lines - line : 0;
    Bits* const first = other.first + line * other.leading + place;
    const auto in_memory = [&](int turn) {
      return reinterpret_cast<Word*>(first + turn * kLinesAtOnce * other.leading);
    };
    const auto in_tile = [&](int turn) {
      return reinterpret_cast<Word*>(&bits_[line + turn * kLinesAtOnce][place]);
    };
    Word words[kTurns] = {};
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (!kLoads || turn * kLinesAtOnce < lines_left) {
        words[turn] = *(kLoads ? in_memory(turn) : in_tile(turn));
      }
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (kLoads || turn * kLinesAtOnce < lines_left) {
        *(kLoads ? in_tile(turn) : in_memory(turn)) = words[turn];
      }
    }
  }

  // The padding puts the lines of a matrix into different banks.
  alignas(16) Bits bits_[kTile][kTile + kPack];
};

template <class T>
__device__ void multiply_add(float (&c)[4], const Fragments& a, unsigned b0, unsigned b1) {
#define REPRISE_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a.lane[0]), "r"(a.lane[1]), "r"(a.lane[2]), "r"(a.lane[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, BFloat16>) {
    REPRISE_MMA("bf16");
  } else {
    REPRISE_MMA("f16");
  }
#undef REPRISE_MMA
}

template <class T, bool kLeftByColumns, bool kRightByColumns>
__global__ void __launch_bounds__(kThreads, 6) multiply_unaligned(const __grid_constant__ Job job) {
  __shared__ SharedTile left;
  __shared__ SharedTile right;
  await_predecessors();
  const int column = static_cast<int>(blockIdx.x % job.column_tiles) * kTile;
  const int row = static_cast<int>(blockIdx.x / job.column_tiles % job.row_tiles) * kTile;
  const unsigned batch = blockIdx.x / job.column_tiles / job.row_tiles;
  const int own_row = static_cast<int>(threadIdx.x) / kWarpSize * kStep;

  float sums[kTile / kPack][4] = {};
  for (int inner = 0; inner < job.k; inner += kTile) {
    left.load(kLeftByColumns ? Corner(job.left, batch, inner, job.k, row, job.m)
                             : Corner(job.left, batch, row, job.m, inner, job.k));
    right.load(kRightByColumns ? Corner(job.right, batch, column, job.n, inner, job.k)
                               : Corner(job.right, batch, inner, job.k, column, job.n));
    __syncthreads();
    const int length = row + own_row < job.m ? min(job.k - inner, kTile) : 0;
    for (int step = 0; step < length; step += kStep) {
      const Fragments a = left.fragments<kLeftByColumns>(own_row, step);
#pragma unroll
      for (int i = 0; i < kTile / kStep; ++i) {
        if (column + i * kStep >= job.n) break;
        // The instruction takes the right operand by columns.
        const Fragments b = right.fragments<!kRightByColumns>(i * kStep, step);
        multiply_add<T>(sums[2 * i], a, b.lane[0], b.lane[2]);
        multiply_add<T>(sums[2 * i + 1], a, b.lane[1], b.lane[3]);
      }
    }
    __syncthreads();
  }

  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
#pragma unroll
  for (int i = 0; i < kTile / kPack * 2; ++i) {
    const float* const pair = sums[i / 2] + i % 2 * 2;
    left.set_pair(own_row + i % 2 * 8 + lane / 4, i / 2 * kPack + lane % 4 * 2,
                  from_float<T>(pair[0]).bits, from_float<T>(pair[1]).bits);
  }
  __syncthreads();
  left.store(Corner(job.result, batch, row, job.m, column, job.n));
}

Lines lines_of(const MatmulProblem& p, const Matrix& matrix, std::int64_t rows,
               std::int64_t columns) {
  const std::int64_t length = matrix.by_columns ? rows : columns;
  return {.batch_stride = matrix.batch_stride,
          .leading = static_cast<int>(matrix.leading),
          .packed = p.aligned && (length | matrix.leading | matrix.batch_stride) % kPack == 0};
}

template <class T>
auto* kernel_for_layouts(const MatmulProblem& p) {
  if (p.a.by_columns) {
    return p.b.by_columns ? multiply_unaligned<T, true, true> : multiply_unaligned<T, true, false>;
  }
  return p.b.by_columns ? multiply_unaligned<T, false, true> : multiply_unaligned<T, false, false>;
}

}  // namespace

std::optional<Kernel> unaligned_matmul_kernel(const Matmul& op, const MatmulProblem& p) {
  // A longer inner axis wants the library's pipelines. Within the other, a tile's offsets fit an
  // int.
  constexpr std::int64_t kLongestInner = 2048;
  constexpr std::int64_t kLongestLeading = 1 << 24;
  const std::int64_t blocks = p.batch * divide_up(p.m, kTile) * divide_up(p.n, kTile);
  if (p.dtype == DType::float32 || p.result_dtype != p.dtype || p.bias || op.relu ||
      p.k > kLongestInner || std::max({p.a.leading, p.b.leading, p.n}) > kLongestLeading ||
      blocks > std::numeric_limits<int>::max()) {
    return std::nullopt;
  }
  const Job unbound{.left = lines_of(p, p.a, p.m, p.k),
                    .right = lines_of(p, p.b, p.k, p.n),
                    .result = lines_of(p, p.result(), p.m, p.n),
                    .m = static_cast<int>(p.m),
                    .n = static_cast<int>(p.n),
                    .k = static_cast<int>(p.k),
                    .row_tiles = static_cast<unsigned>(divide_up(p.m, kTile)),
                    .column_tiles = static_cast<unsigned>(divide_up(p.n, kTile))};
  if (unbound.left.packed && unbound.right.packed && unbound.result.packed) return std::nullopt;
  auto* const kernel =
      p.dtype == DType::bfloat16 ? kernel_for_layouts<BFloat16>(p) : kernel_for_layouts<Float16>(p);
  return Kernel{.launch = [=](const Launch& launch) {
    Job job = unbound;
    job.left.data = static_cast<Bits*>(launch.inputs[0]);
    job.right.data = static_cast<Bits*>(launch.inputs[1]);
    job.result.data = static_cast<Bits*>(launch.outputs[0]);
    enqueue_awaiting(launch, kernel, static_cast<unsigned>(blocks), {kThreads}, job);
  }};
}

}  // namespace reprise::ops
