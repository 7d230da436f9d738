set(mpi_library "")
if(REPRISE_MPI)
  add_library(reprise_mpi MODULE EXCLUDE_FROM_ALL mpi/elements.cpp mpi/session.cpp mpi/transport.cpp)
  target_include_directories(reprise_mpi PRIVATE "${Reprise_SOURCE_DIR}/include"
                                                 "${Reprise_SOURCE_DIR}/src")
  target_link_libraries(reprise_mpi PRIVATE MPI::MPI_CXX Threads::Threads)
  reprise_library_flags(reprise_mpi)
  target_link_options(reprise_mpi PRIVATE "LINKER:--as-needed,--no-undefined")
  # It shares C++ types with the library that loads it, so their versions must agree.
  set_target_properties(reprise_mpi PROPERTIES OUTPUT_NAME reprise-mpi-${PROJECT_VERSION}
                        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/reprise")
  set(mpi_library "$<TARGET_FILE_NAME:reprise_mpi>")
endif()

reprise_layer(collective
  SOURCES buckets.cpp carrier.cpp collectives.cpp communicator.cpp group.cpp host_exchange.cpp
          lent_transport.cpp message.cpp pattern.cpp transport.cpp
  USES reprise_execute ${CMAKE_DL_LIBS})
set_source_files_properties(transport.cpp PROPERTIES COMPILE_DEFINITIONS
  "REPRISE_MPI_LIBRARY=\"${mpi_library}\";REPRISE_OPEN_MPI=$<BOOL:${REPRISE_OPEN_MPI}>")
set_source_files_properties(communicator.cpp group.cpp cuda/nccl_carrier.cpp PROPERTIES
  COMPILE_DEFINITIONS REPRISE_NCCL=$<BOOL:${REPRISE_NCCL}>)
if(REPRISE_MPI)
  add_dependencies(reprise_collective reprise_mpi)
endif()
if(REPRISE_NCCL)
  target_sources(reprise_collective PRIVATE cuda/keys.cu cuda/nccl_carrier.cpp cuda/nccl_library.cpp
                                            cuda/watchdog.cpp cuda/watchdog_mark.cu)
  target_include_directories(reprise_collective SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}")
endif()
