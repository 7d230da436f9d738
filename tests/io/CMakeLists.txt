reprise_test(io
  SOURCES checkpoint_test.cpp idx_test.cpp queues_test.cpp ../runtime/counted_new.cpp
  USES reprise_io reprise_nn
  CUDA_SOURCES ../profile/busy_cuda.cpp)
