// A host that has MPI's life in its own hands, and lends Reprise half of its ranks.

#include <mpi.h>

#include <array>
#include <exception>
#include <iostream>
#include <string>

#include "reprise/communicator.h"

int main() try {
  int level = 0;
  int rank = 0;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);

  // It outlives MPI, as a host's static object would.
  const reprise::Communicator ranks(reprise::Device::open("cpu"), {.lent_mpi = MPI_Comm_c2f(half)});
  const int sum = all_reduce(ranks, ranks.device().tensor(std::array{rank}, {})).item<int>();
  std::cout << std::to_string(rank) + " is " + std::to_string(ranks.rank()) + " of " +
                   std::to_string(ranks.size()) + " with a sum of " + std::to_string(sum) + "\n";
  MPI_Comm_free(&half);
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
