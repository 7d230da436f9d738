reprise_layer(record
  SOURCES closure.cpp dlpack.cpp eager.cpp fingerprint.cpp issue.cpp nesting.cpp
          recorded_constants.cpp recording.cpp tensor_members.cpp
  USES reprise_debug dlpack::dlpack
  CUDA_SOURCES closure_cuda.cpp)
