// The flat frame over several sets of operands, each with blocks of its own. The generated source
// first defines kMembers. Every operand is dense or a single number, so no stride is read.

#define REPRISE_BATCH
#include "ops/codegen/cuda_flat.cuh"

struct Member {
  Word first_block;  ///< Past the last member, the number of blocks.
  Word count;
  Addresses addresses;
};
struct Members {
  Member of[kMembers];
};

extern "C" __global__ __launch_bounds__(kThreads) void reprise_batch(
    const __grid_constant__ Members members, const __grid_constant__ Constants constants) {
  int low = 0;
  for (int high = kMembers; high - low > 1;) {
    const int middle = (low + high) / 2;
    (members.of[middle].first_block <= blockIdx.x ? low : high) = middle;
  }
  const Member& own = members.of[low];
  const Geometry geometry{own.count};
  await_predecessors();
  evaluate_share(own.addresses, geometry, constants,
                 blockIdx.x - static_cast<unsigned>(own.first_block));
}
