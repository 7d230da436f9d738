reprise_family(CUDA_SOURCES compiler.cpp jit.cpp)
