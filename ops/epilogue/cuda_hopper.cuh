// The frame of a 16-bit matmul with an epilogue, for compute capability 9.0. A block stays on its
// multiprocessor and takes many tiles, each of which passes through three kinds of warps:
//
// - One thread has the copy engine bring boxes of the operands into a ring of `kStages` stages.
// - Two warpgroups multiply, each a slice of 64 rows, and stage the rounded product. With a
//   `Prologue` they first make each box of the left operand.
// - The first `kThreads` threads run the epilogue on that, while the next tile is multiplied.
//
// The generated source defines that type, those constants, `kHasBias`, `kRightByColumns`,
// `kStoresLeft`, and `multiply` for `kStepColumns` columns.

#include "ops/epilogue/cuda_left_box.cuh"
#include "ops/epilogue/cuda_staged.cuh"

constexpr int kWarpgroup = 4 * kWarp;
constexpr int kSliceRows = kBox;
constexpr int kTileRows = kSlices * kSliceRows;
constexpr int kAllThreads = kThreads + (kSlices + 1) * kWarpgroup;

constexpr int kLeftBoxes = kSlices * Prologue::kCopiedInputs;
constexpr int kRightBoxes = kTileColumns / kBox;
constexpr int kStageBytes = (kLeftBoxes + kRightBoxes) * kBoxBytes;
/// Of the inner axis, that one instruction takes.
constexpr int kStep = 16;

constexpr int kFirstRegisters = 65536 / kAllThreads / 8 * 8;
constexpr int kCopyRegisters = 24;
constexpr int kMultiplyRegisters = kTileColumns / 2 + Prologue::kRegisters;
constexpr int kEpilogueRegisters =
    (kAllThreads / kWarpgroup * kFirstRegisters - kCopyRegisters - kSlices * kMultiplyRegisters) /
    (kThreads / kWarpgroup) / 8 * 8;

/// hopper.cpp fills it.
struct Job {
  TensorMap left[2];
  TensorMap right;
  TensorMap stored_left;
  const Product* bias;
  unsigned rows;
  unsigned inner_boxes;
  unsigned tiles;
  Prologue prologue;
};

/// The block's dynamic shared memory: the ring, the staged tile and the barriers.
class Shared {
 public:
  __device__ Shared() {
    extern __shared__ unsigned char dynamic[];
    constexpr unsigned kSwizzleBytes = 1024;
    const auto address = static_cast<unsigned>(__cvta_generic_to_shared(dynamic));
    start_ = (address + kSwizzleBytes - 1) / kSwizzleBytes * kSwizzleBytes;
  }

  __device__ unsigned box(unsigned stage, int number) const {
    return start_ + stage * kStageBytes + number * kBoxBytes;
  }
  __device__ unsigned staged_row(unsigned row) const {
    return box(kStages, 0) + row * kPitch * sizeof(Product);
  }

  __device__ Barrier copied(unsigned stage) const { return barrier(stage); }
  __device__ Barrier multiplied(unsigned stage) const { return barrier(kStages + stage); }
  __device__ Barrier staged(unsigned slice) const { return barrier(2 * kStages + slice); }
  __device__ Barrier finished(unsigned slice) const {
    return barrier(2 * kStages + kSlices + slice);
  }

  /// But for the copies, each warp arrives once.
  __device__ void start_barriers() const {
    for (int stage = 0; stage < kStages; ++stage) {
      copied(stage).start(1);
      multiplied(stage).start(kSlices * kWarpgroup / kWarp);
    }
    for (int slice = 0; slice < kSlices; ++slice) {
      staged(slice).start(kWarpgroup / kWarp);
      finished(slice).start(kThreads / kWarp);
    }
  }

 private:
  __device__ Barrier barrier(unsigned number) const { return {staged_row(kTileRows) + 8 * number}; }

  unsigned start_;
};

/// A place in the ring.
struct Turn {
  unsigned stage = 0;
  unsigned parity = 0;

  __device__ void advance() {
    if (++stage < kStages) return;
    stage = 0;
    parity ^= 1U;
  }
};

/// The strips of a row of tiles have neighbouring numbers, so that they read its operand together.
struct Tile {
  unsigned row;
  unsigned strip;

  __device__ Tile(unsigned number, const Parts& parts)
      : row(number / parts.strips * kTileRows), strip(number % parts.strips) {}
};

__device__ void copy_operands(const Job& job, const Geometry& geometry, const Parts& parts) {
  const Shared shared;
  Turn turn;
  for (unsigned number = blockIdx.x; number < job.tiles; number += gridDim.x) {
    const Tile tile(number, parts);
    for (unsigned inner = 0; inner < job.inner_boxes * kBox; inner += kBox, turn.advance()) {
      shared.multiplied(turn.stage).wait(turn.parity ^ 1U);
      const Barrier copied = shared.copied(turn.stage);
      copied.arrive_with(kStageBytes);
#pragma unroll
      for (int input = 0; input < Prologue::kCopiedInputs; ++input) {
        copy_box(shared.box(turn.stage, input * kSlices), job.left[input], inner, tile.row, copied);
      }
#pragma unroll
      for (int box = 0; box < kRightBoxes; ++box) {
        const unsigned column = column_in_product(geometry, tile.strip, box * kBox);
        copy_box(shared.box(turn.stage, kLeftBoxes + box), job.right,
                 kRightByColumns ? inner : column, kRightByColumns ? column : inner, copied);
      }
    }
  }
}

/// A lane holds two neighbours of each box's bias, from before the wait for the first stage.
class Bias {
 public:
  __device__ Bias(const Job& job, const Geometry& geometry, unsigned strip) {
    if constexpr (!kHasBias) return;
    const auto columns = static_cast<unsigned>(kSegments * geometry.sizes[kRank - 1]);
#pragma unroll
    for (int box = 0; box < kRightBoxes; ++box) {
      const unsigned column =
          column_in_product(geometry, strip, box * kBox) + threadIdx.x % kWarp * 2;
      pairs_[box] = column < columns ? *reinterpret_cast<const unsigned*>(job.bias + column) : 0;
    }
  }

  /// To the four sums that a thread has in the eight columns from `place`.
  __device__ void add_to(float* sums, int place) const {
    if constexpr (!kHasBias) return;
    const unsigned pair =
        __shfl_sync(0xffffffffU, pairs_[place / kBox], place % kBox / 2 + threadIdx.x % 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[i] += widen(Product{static_cast<unsigned short>(pair >> (i % 2 * 16U))});
    }
  }

 private:
  unsigned pairs_[kRightBoxes];
};

__device__ void multiply_slice(unsigned slice, const Job& job, const Geometry& geometry,
                               const Parts& parts) {
  const Shared shared;
  const unsigned own_lane = threadIdx.x % kWarp;
  const bool stores_left = kStoresLeft && threadIdx.x % kWarpgroup == 0;
  Turn turn;
  unsigned parity = 0;
  float sums[kTileColumns / 2];
  for (unsigned number = blockIdx.x; number < job.tiles; number += gridDim.x, parity ^= 1U) {
    const Tile tile(number, parts);
    const Bias bias(job, geometry, tile.strip);
#pragma unroll 1
    for (unsigned inner = 0; inner < job.inner_boxes; ++inner, turn.advance()) {
      const LeftBox left{shared.box(turn.stage, slice),
                         slice,
                         tile.row + slice * kSliceRows,
                         inner * kBox,
                         job.rows,
                         shared.copied(turn.stage),
                         turn.parity};
      job.prologue.prepare(left);
      if (stores_left) store_box(job.stored_left, left.column, left.row, left.address);
      begin_multiplying();
#pragma unroll
      for (int step = 0; step < kBox / kStep; ++step) {
        const unsigned along = step * kStep * sizeof(Product);
#pragma unroll
        for (int place = 0; place < kTileColumns; place += kStepColumns) {
          const unsigned right = shared.box(turn.stage, kLeftBoxes + place / kBox) +
                                 (kRightByColumns ? along : along * kBox);
          multiply(sums + place / 2, describe_operand(left.address + along, 0),
                   describe_operand(right, kRightByColumns ? 0 : kBoxBytes), step > 0 || inner > 0);
        }
      }
      finish_multiplying(sums);
      if (stores_left) await_stored_boxes();
      if (own_lane == 0) shared.multiplied(turn.stage).arrive();
    }

    shared.finished(slice).wait(parity ^ 1U);
    const unsigned row = slice * kSliceRows + threadIdx.x % kWarpgroup / kWarp * 16 + own_lane % 16;
#pragma unroll
    for (int place = 0; place < kTileColumns; place += 16) {
      float* const own = sums + place / 2;
      bias.add_to(own, place);
      bias.add_to(own + 4, place + 8);
      store_matrices(shared.staged_row(row) + (place + own_lane / 16 * 8) * sizeof(Product),
                     {pair_of(Product{}, own[0], own[1]), pair_of(Product{}, own[2], own[3]),
                      pair_of(Product{}, own[4], own[5]), pair_of(Product{}, own[6], own[7])});
    }
    __syncwarp();
    if (own_lane == 0) shared.staged(slice).arrive();
  }
}

/// The rows of the block's tiles, for as long as those are of one strip.
class StagedRows {
 public:
  __device__ StagedRows(const Job& job, const Addresses& addresses, const Geometry& geometry,
                        const Parts& parts)
      : job_(job),
        addresses_(addresses),
        geometry_(geometry),
        parts_(parts),
        tile_(blockIdx.x, parts),
        next_(blockIdx.x, parts) {}

  /// Returns false after the last tile.
  __device__ bool begin_strip() {
    if (number_ >= job_.tiles) return false;
    begin_tile();
    part_ = tile_.row / kTileRows;
    return true;
  }

  __device__ bool has_rows() const {
    if (row_ == kTileRows) return false;
    prefetch_next_slice();
    return true;
  }

  __device__ void advance() {
    row_ += kRowRuns * kTeams;
    if (row_ % kSliceRows != 0) return;
    __syncwarp();
    if (threadIdx.x % kWarp == 0) shared_.finished(row_ / kSliceRows - 1).arrive();
    if (row_ < kTileRows) {
      shared_.staged(row_ / kSliceRows).wait(parity_);
      return;
    }
    number_ += gridDim.x;
    parity_ ^= 1U;
    if (number_ < job_.tiles && next_.strip == tile_.strip) begin_tile();
  }

  __device__ bool has_row(int i) const { return row(i) < job_.rows; }
  __device__ Index nearest_row(int i) const { return has_row(i) ? row(i) : job_.rows - 1; }

  __device__ Index strip_start() const { return tile_.strip * kStrip; }
  __device__ static unsigned slab() { return 0; }
  __device__ unsigned part() const { return part_; }
  __device__ static void synchronize() {
    asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
  }

  __device__ auto staged(int segment) const {
    return staged_runs<kRowRuns>(staged_row(row_ + team()), segment);
  }
  __device__ auto first_staged_row() const { return staged_runs<1>(staged_row(0), 0); }

 private:
  __device__ void begin_tile() {
    tile_ = next_;
    next_ = Tile(number_ + gridDim.x, parts_);
    row_ = 0;
    shared_.staged(0).wait(parity_);
  }

  __device__ unsigned row(int i) const { return tile_.row + row_ + team() + i * kTeams; }

  __device__ const Product* staged_row(unsigned row) const {
    return static_cast<const Product*>(__cvta_shared_to_generic(shared_.staged_row(row)));
  }

  // These few warps have too few loads in flight to wait for the memory itself.
  __device__ void prefetch_next_slice() const {
    const Tile& tile = row_ < kSliceRows ? tile_ : next_;
    const unsigned column = tile.strip * kStrip + lane() * kWidth;
#pragma unroll
    for (int i = 0; i < kRowRuns; ++i) {
      const unsigned row = tile.row + (row_ ^ kSliceRows) + team() + i * kTeams;
      if (row < job_.rows && column < static_cast<unsigned>(geometry_.sizes[kRank - 1])) {
        prefetch_inputs(addresses_, geometry_, row, column);
      }
    }
  }

  const Job& job_;
  const Addresses& addresses_;
  const Geometry& geometry_;
  const Parts& parts_;
  Shared shared_;
  Tile tile_;
  Tile next_;
  unsigned number_ = blockIdx.x;
  unsigned row_ = 0;  ///< Within the tile.
  unsigned parity_ = 0;
  unsigned part_ = 0;
};

using Table = TableOf<StagedRows>;

__device__ __forceinline__ void evaluate(Table& at, const Constants& constants);

extern "C" __global__ __launch_bounds__(kAllThreads, 1) void reprise_matmul(
    const __grid_constant__ Addresses addresses, const __grid_constant__ Geometry geometry,
    const __grid_constant__ Constants constants, const __grid_constant__ Parts parts,
    const __grid_constant__ Job job) {
  if (threadIdx.x == 0) Shared().start_barriers();
  publish_barriers();
  await_predecessors();
  // The shuffle tells the compiler that a warp has one value.
  const unsigned warpgroup = __shfl_sync(0xffffffffU, threadIdx.x / kWarpgroup, 0);
  constexpr unsigned kFirstSlice = kThreads / kWarpgroup;
  if (warpgroup < kFirstSlice) {
    set_registers<kFirstRegisters, kEpilogueRegisters>();
    Table table({job, addresses, geometry, parts}, addresses, geometry, parts);
    while (table.begin_strip()) evaluate(table, constants);
  } else if (warpgroup < kFirstSlice + kSlices) {
    set_registers<kFirstRegisters, kMultiplyRegisters>();
    multiply_slice(warpgroup - kFirstSlice, job, geometry, parts);
  } else {
    set_registers<kFirstRegisters, kCopyRegisters>();
    if (threadIdx.x % kWarpgroup == 0) copy_operands(job, geometry, parts);
  }
}
