reprise_test(runtime
  SOURCES c_api_test.cpp changes_test.cpp closure_test.cpp counted_new.cpp dlpack_test.cpp
          fixtures.cpp improviser.cpp program_test.cpp random_programs_test.cpp random_test.cpp
          shuffled_program.cpp tensor_test.cpp training_test.cpp
  USES reprise_c_api reprise_nn reprise_profile
  CUDA_SOURCES cuda_test.cpp dlpack_cuda_test.cpp)
