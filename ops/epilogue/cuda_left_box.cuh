#pragma once

// What cuda_hopper.cuh asks of a `Prologue`: to have a box of the left operand ready.

#include "ops/epilogue/cuda_hopper_instructions.cuh"

/// Elements along both axes. Its 128 bytes are the width of the swizzle.
constexpr int kBox = 64;
constexpr int kBoxBytes = kBox * kBox * 2;
/// Of a tile's rows. Each has a warpgroup and boxes of its own.
constexpr int kSlices = 2;

struct LeftBox {
  /// In shared memory. That of each further copied input is `kSlices` boxes on.
  unsigned address;
  unsigned slice;
  unsigned row;
  unsigned column;
  unsigned all_rows;
  Barrier copied;
  unsigned parity;

  __device__ void wait() const { copied.wait(parity); }
};

struct NoPrologue {
  static constexpr int kCopiedInputs = 1;
  /// That a thread needs beside its sums. With fewer the assembler ignores every change of the
  /// count.
  static constexpr int kRegisters = 32;

  __device__ void prepare(const LeftBox& box) const { box.wait(); }
};
