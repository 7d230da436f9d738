#include "collective/wire.h"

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

// As Open MPI's launcher, MPICH's and Slurm's PMI say it, or null.
const char* launched_size() {
  const char* const size = std::getenv("OMPI_COMM_WORLD_SIZE");
  return size != nullptr ? size : std::getenv("PMI_SIZE");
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

std::unique_ptr<Wire> open_wire(const CommunicatorOptions& options) {
  std::unique_ptr<Wire> wire(load()(options));
  // Under the launcher of another MPI, each process would take itself for the whole job.
  const char* const size = options.lent_mpi ? nullptr : launched_size();
  if (size != nullptr && size != std::to_string(wire->size())) {
    throw CommunicationError(fmt::format(
        "the launcher started {} processes, but MPI counts {}: use the mpirun of the MPI that "
        "Reprise was built with ({}), or build Reprise with this one",
        printable(size), wire->size(), REPRISE_MPI_NAME));
  }
  return wire;
}

}  // namespace reprise::collective
