#include "collective/transport.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "base/text.h"
#include "reprise/error.h"

namespace reprise::collective {
namespace {

// Empty in a build without MPI.
constexpr std::string_view kLibrary = REPRISE_MPI_LIBRARY;
constexpr bool kIsOpenMpi = REPRISE_OPEN_MPI;
constexpr const char* kOpenMpiSize = "OMPI_COMM_WORLD_SIZE";

// As Open MPI's launcher, MPICH's and Slurm's PMI say it, or null.
const char* launched_size() {
  const char* const size = std::getenv(kOpenMpiSize);
  return size != nullptr ? size : std::getenv("PMI_SIZE");
}

[[noreturn]] void refuse_launcher(std::string_view cause) {
  throw CommunicationError(fmt::format(
      "the launcher does not suit the MPI that Reprise was built with, {}: {}. Use that MPI's "
      "mpirun, which is in .deps/mpi/bin if scripts/setup fetched it, or build Reprise again with "
      "this one's mpicxx on PATH",
      kIsOpenMpi ? "Open MPI" : "MPICH or one like it", cause));
}

decltype(&reprise_open_mpi) load() {
  if (kLibrary.empty()) {
    throw CommunicationError(
        "this process is one of an MPI job, but Reprise was built without MPI: build it again "
        "with REPRISE_MPI on and an MPI at hand");
  }
  // Open MPI's own plug-ins look for its symbols in the global scope.
  void* const library = dlopen(std::string(kLibrary).c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* const entry = library != nullptr ? dlsym(library, "reprise_open_mpi") : nullptr;
  if (entry == nullptr) {
    throw CommunicationError(
        fmt::format("MPI cannot be loaded ({}): put the lib folder of the MPI that Reprise was "
                    "built with on LD_LIBRARY_PATH",
                    dlerror()));
  }
  return reinterpret_cast<decltype(&reprise_open_mpi)>(entry);
}

}  // namespace

bool was_launched() {
  return launched_size() != nullptr || std::getenv("PMIX_RANK") != nullptr;
}

std::unique_ptr<Transport> open_transport(const CommunicatorOptions& options) {
  const auto open = load();
  if (options.lent_mpi) return std::unique_ptr<Transport>(open(options));
  // Under the launcher of another MPI, a process aborts or takes itself for the whole job.
  if (!kIsOpenMpi && std::getenv(kOpenMpiSize) != nullptr) refuse_launcher("it is Open MPI's");
  std::unique_ptr<Transport> transport(open(options));
  if (const char* const size = launched_size();
      size != nullptr && size != std::to_string(transport->size())) {
    refuse_launcher(fmt::format("it started {} processes, and MPI counts {}", printable(size),
                                transport->size()));
  }
  return transport;
}

}  // namespace reprise::collective
