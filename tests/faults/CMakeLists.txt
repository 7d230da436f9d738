reprise_test(faults
  SOURCES child.cpp injection.cpp processes_test.cpp recovery_test.cpp sweeps_test.cpp
          training_run.cpp wrapped_calls.cpp
  USES reprise_io reprise_nn reprise_profile
  CUDA_SOURCES cuda_test.cpp wrapped_cuda_calls.cpp)

# The linker sends every call of a function that these files list to the file.
set(lists wrapped_calls.cpp wrapped_cuda_calls.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${lists})
foreach(file IN LISTS lists)
  file(STRINGS ${file} rows REGEX "^REPRISE_WRAP")
  list(TRANSFORM rows REPLACE "^REPRISE_WRAP[(]([A-Za-z0-9_]+),.*" "LINKER:--wrap=\\1")
  target_link_options(test-faults PRIVATE ${rows})
endforeach()
