reprise_test(endurance
  SOURCES job.cpp lifetimes_test.cpp long_runs_test.cpp threads_test.cpp
  USES reprise_io reprise_nn reprise_profile
  CUDA_SOURCES cuda_host_test.cpp ../profile/busy_cuda.cpp)
