reprise_test(collective
  SOURCES collectives_test.cpp data_parallel_test.cpp nccl_rules_test.cpp ordered_key_test.cpp
          sharding_test.cpp
  USES reprise_io reprise_nn reprise_ops reprise_profile)
if(REPRISE_NCCL)
  target_sources(test-collective PRIVATE nccl_cuda_test.cpp)
  target_include_directories(test-collective SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}")
endif()
if(REPRISE_MPI AND REPRISE_PROGRAMS)
  target_sources(test-collective PRIVATE jobs_test.cpp ../programs/data_folder.cpp
                                         ../programs/process.cpp)
  set_source_files_properties(jobs_test.cpp PROPERTIES COMPILE_DEFINITIONS
    "MPI_LAUNCHER=\"${MPIEXEC_EXECUTABLE}\";WITH_NCCL=$<BOOL:${REPRISE_NCCL}>")
  target_link_libraries(test-collective PRIVATE ZLIB::ZLIB)
  reprise_program(mpi-host SOURCES mpi_host.cpp USES Reprise::device MPI::MPI_CXX)
  add_dependencies(test-collective mpi-host train-fashion)
endif()
