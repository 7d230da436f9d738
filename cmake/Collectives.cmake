# Finds MPI and NCCL. Each is left out if it is switched off or missing.

option(REPRISE_MPI "Let processes train together, if MPI is found" ON)
option(REPRISE_NCCL "Let NCCL carry tensors between GPUs, if its header is found" ON)

if(REPRISE_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 COMPONENTS CXX)
  set(REPRISE_MPI ${MPI_FOUND})
endif()
if(REPRISE_MPI)
  file(STRINGS "${MPI_CXX_HEADER_DIR}/mpi.h" REPRISE_OPEN_MPI REGEX "^#define OPEN_MPI 1")
else()
  message(STATUS "Building without MPI")
endif()

if(REPRISE_NCCL AND REPRISE_CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS}
            PATH_SUFFIXES include)
  if(NOT NCCL_INCLUDE_DIR)
    message(STATUS "Building without NCCL: set NCCL_ROOT to a folder with include/nccl.h")
  endif()
endif()
if(NOT REPRISE_CUDA OR NOT NCCL_INCLUDE_DIR)
  set(REPRISE_NCCL OFF)
endif()
