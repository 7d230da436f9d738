reprise_test(endurance
  SOURCES job.cpp lifetimes_test.cpp threads_test.cpp
  USES reprise_io reprise_nn reprise_profile
  CUDA_SOURCES cuda_host_test.cpp ../profile/busy_cuda.cpp)
# Each thread has OpenMP threads of its own, which would otherwise spin on each other's cores.
set_tests_properties(endurance PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

# A process of its own, which no earlier case has left CUPTI attached to.
reprise_test(long-runs
  SOURCES job.cpp long_runs_test.cpp
  USES reprise_io reprise_nn reprise_profile)
