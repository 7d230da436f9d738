#pragma once

// The functions of cuBLAS, cuDNN and cuRAND that the device layer calls. It links none of these
// libraries, so a host that never asks for one of their handles need not have them.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn.h>
#include <curand.h>

#include <string_view>

#include "base/symbols.h"
#include "reprise/error.h"

namespace reprise::cuda {

/// A library by the name that linking would record, which the loader looks for in the same places.
struct LibraryFile {
  std::string_view owner;
  std::string_view stem;
  int major;

  [[nodiscard]] Symbols<BackendError> load() const;
};

inline constexpr LibraryFile kCublasFile{"cuBLAS", "cublas", CUBLAS_VER_MAJOR};
inline constexpr LibraryFile kCublasLtFile{"cuBLASLt", "cublasLt", CUBLAS_VER_MAJOR};
inline constexpr LibraryFile kCudnnFile{"cuDNN", "cudnn", CUDNN_MAJOR};
inline constexpr LibraryFile kCurandFile{"cuRAND", "curand", CURAND_VER_MAJOR};

struct CublasLibrary {
  /// `cublasGemmEx`, which has an inline overload in C++.
  using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, const void*,
                                  cudaDataType, int, const void*, void*, cudaDataType, int,
                                  cublasComputeType_t, cublasGemmAlgo_t);

  decltype(&cublasCreate_v2) create = nullptr;
  decltype(&cublasSetStream_v2) set_stream = nullptr;
  decltype(&cublasSetPointerMode_v2) set_pointer_mode = nullptr;
  decltype(&cublasSetAtomicsMode) set_atomics_mode = nullptr;
  decltype(&cublasSetMathMode) set_math_mode = nullptr;
  decltype(&cublasSetWorkspace_v2) set_workspace = nullptr;
  decltype(static_cast<Gemm>(&cublasGemmEx)) gemm = nullptr;
};

struct CublasLtLibrary {
  decltype(&cublasLtCreate) create = nullptr;
  decltype(&cublasLtGetStatusName) status_name = nullptr;
  decltype(&cublasLtGetStatusString) status_string = nullptr;
};

struct CudnnLibrary {
  decltype(&cudnnCreate) create = nullptr;
  decltype(&cudnnSetStream) set_stream = nullptr;
  decltype(&cudnnGetErrorString) error_string = nullptr;
  decltype(&cudnnGetLastErrorString) last_error = nullptr;
};

struct CurandLibrary {
  decltype(&curandCreateGenerator) create = nullptr;
  decltype(&curandSetStream) set_stream = nullptr;
  decltype(&curandSetPseudoRandomGeneratorSeed) set_seed = nullptr;
  decltype(&curandSetGeneratorOffset) set_offset = nullptr;
};

// Each gives the copy that the ops or the host are linked to, or else loads one for good. It throws
// `BackendError` if it cannot, and the next call tries again.

[[nodiscard]] const CublasLibrary& cublas_library();
[[nodiscard]] const CublasLtLibrary& cublas_lt_library();
[[nodiscard]] const CudnnLibrary& cudnn_library();
[[nodiscard]] const CurandLibrary& curand_library();

}  // namespace reprise::cuda
