reprise_test(ops
  SOURCES arrays.cpp behavior_test.cpp cases.cpp cases_test.cpp errors_test.cpp optimizers_test.cpp
  USES reprise_ops
  CUDA_SOURCES cuda_source_test.cpp)
