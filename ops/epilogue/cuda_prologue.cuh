// The frame of a prologue. The warpgroup that multiplies a box first evaluates the expression on
// the copies of its large inputs, and leaves the result in the place of the first. The generated
// source defines `REPRISE_PRODUCT` and `kStagedInputs`, and has included cuda_left_box.cuh.

#include "ops/codegen/cuda_table.cuh"

class RowsOfBox {
 public:
  __device__ RowsOfBox(const LeftBox& box, const Geometry& geometry)
      : box_(box), has_column_(box.column + lane() * kWidth < geometry.sizes[kRank - 1]) {}

  // The loads that are the same for all rows are on their way before the wait.
  __device__ bool has_rows() const {
    if (row_ == 0) box_.wait();
    return row_ < kBox;
  }
  __device__ void advance() { row_ += kRowRuns * kTeams; }

  __device__ bool has_row(int i) const { return box_.row + row(i) < box_.all_rows; }
  __device__ Index nearest_row(int i) const { return min(box_.row + row(i), box_.all_rows - 1); }

  __device__ Index strip_start() const { return box_.column; }
  __device__ static unsigned slab() { return 0; }

  __device__ auto staged(int input) const {
    Run runs[kRowRuns];
#pragma unroll
    for (int i = 0; i < kRowRuns; ++i) runs[i] = run(input, i);
    return widened(runs);
  }

  /// Beyond the last column the copy's zeros stay.
  template <int kCount>
  __device__ void stage(const Values<float, kCount>& values) const {
#pragma unroll
    for (int i = 0; i < kRowRuns; ++i) {
      if (has_column_) run(0, i) = narrowed<REPRISE_PRODUCT, kWidth>(values, i);
    }
  }

 private:
  using Run = Pack<REPRISE_PRODUCT, kWidth>;

  __device__ unsigned row(int i) const { return row_ + team() % kTeams + i * kTeams; }

  // The swizzle exchanges the runs of a row by the last three bits of its number.
  __device__ Run& run(int input, int i) const {
    const unsigned number = row(i) * kLanes + (lane() ^ team() % kLanes);
    return *static_cast<Run*>(__cvta_shared_to_generic(box_.address + input * kSlices * kBoxBytes +
                                                       number * sizeof(Run)));
  }

  const LeftBox& box_;
  bool has_column_;
  unsigned row_ = 0;
};

using Table = TableOf<RowsOfBox>;

__device__ __forceinline__ void evaluate(Table& at, const Constants& constants);

/// hopper.cpp fills it.
struct Prologue {
  static constexpr int kCopiedInputs = kStagedInputs;
  static constexpr int kRegisters = 104;

  Addresses addresses;
  Geometry geometry;
  Constants constants;

  __device__ void prepare(const LeftBox& box) const {
    const Parts parts{};
    Table table({box, geometry}, addresses, geometry, parts);
    evaluate(table, constants);
    // The block has barrier 0, and the epilogue the next.
    publish_operand(2 + box.slice);
  }
};
