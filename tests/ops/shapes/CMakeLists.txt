if(REPRISE_CUDA)
  reprise_test(ops-shapes SOURCES problems.cpp cuda_test.cpp lengths_test.cpp sources_test.cpp
               USES reprise_op_arrays)
endif()
