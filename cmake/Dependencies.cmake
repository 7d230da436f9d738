# Finds what Reprise builds on. Nothing is fetched here: scripts/setup does that.

find_package(Threads REQUIRED)
find_package(fmt 10 REQUIRED)
find_package(glog REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(ZLIB REQUIRED)

# conda's libraries need the newer libstdc++ and libgomp that lie beside them, not the compiler's.
# Every layer links glog, so through it libstdc++ reaches each program and its run-time search path.
find_library(REPRISE_LIBSTDCXX libstdc++.so PATHS "${glog_DIR}/../.." NO_DEFAULT_PATH)
mark_as_advanced(REPRISE_LIBSTDCXX)
if(REPRISE_LIBSTDCXX)
  target_link_libraries(glog::glog INTERFACE "${REPRISE_LIBSTDCXX}")
  find_library(OpenMP_gomp_LIBRARY libgomp.so PATHS "${glog_DIR}/../.." NO_DEFAULT_PATH)
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(dnnl 3 REQUIRED CONFIG)

set(cuda_default OFF)
if(NOT DEFINED REPRISE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --version OUTPUT_VARIABLE nvcc_banner)
    if(nvcc_banner MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 13)
      set(cuda_default ON)
    endif()
  endif()
endif()
option(REPRISE_CUDA "Build the CUDA backend" ${cuda_default})

if(REPRISE_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Newer GPUs compile the PTX of sm_90 when they load it.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  enable_language(CUDA)
  find_package(CUDAToolkit 13.0 REQUIRED)
  find_package(CUDNN 9 REQUIRED)
  find_package(CUDNNFrontend REQUIRED)
  if(CUDNN_ROOT)
    # The toolkit's folder may hold the headers of another cuDNN.
    include_directories(SYSTEM BEFORE "${CUDNN_INCLUDE_DIR}")
  endif()
else()
  message(STATUS "Building the CPU backend alone")
endif()
