// None of this needs a GPU.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include "backends/cuda/library_check.h"
#include "backends/cuda/math_libraries.h"
#include "reprise/error.h"
#include "tests/support/errors.h"

// The name is expanded first, as in a call: cuBLAS's headers rename many of its functions.
#define REPRISE_NAME_OF(symbol) #symbol
#define REPRISE_EXPECT_FOUND(given, file, function) \
  expect_found(reinterpret_cast<void*>(given), file, REPRISE_NAME_OF(function))

namespace reprise::test {
namespace {

// This program links the libraries, as a host with calls of its own does. One that links none
// would load the same function.
void expect_found(void* given, const cuda::LibraryFile& file, const char* name) {
  void* loaded = nullptr;
  file.load().look_up(loaded, name);
  EXPECT_EQ(given, loaded) << name;
  EXPECT_EQ(given, dlsym(RTLD_NEXT, name)) << name;
}

TEST(MathLibraries, AreTheCopiesAndTheFunctionsThatAHostLinks) {
  int major = 0;
  ASSERT_EQ(cublasGetProperty(MAJOR_VERSION, &major), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(major, CUBLAS_VER_MAJOR);
  REPRISE_EXPECT_FOUND(cuda::cublas_library().create, cuda::kCublasFile, cublasCreate);
  REPRISE_EXPECT_FOUND(cuda::cublas_library().set_stream, cuda::kCublasFile, cublasSetStream);
  REPRISE_EXPECT_FOUND(cuda::cublas_library().set_pointer_mode, cuda::kCublasFile,
                       cublasSetPointerMode);
  REPRISE_EXPECT_FOUND(cuda::cublas_library().set_atomics_mode, cuda::kCublasFile,
                       cublasSetAtomicsMode);
  REPRISE_EXPECT_FOUND(cuda::cublas_library().set_math_mode, cuda::kCublasFile, cublasSetMathMode);
  REPRISE_EXPECT_FOUND(cuda::cublas_library().set_workspace, cuda::kCublasFile, cublasSetWorkspace);
  REPRISE_EXPECT_FOUND(cuda::cublas_library().gemm, cuda::kCublasFile, cublasGemmEx);

  REPRISE_EXPECT_FOUND(cuda::cublas_lt_library().create, cuda::kCublasLtFile, cublasLtCreate);
  REPRISE_EXPECT_FOUND(cuda::cublas_lt_library().status_name, cuda::kCublasLtFile,
                       cublasLtGetStatusName);
  REPRISE_EXPECT_FOUND(cuda::cublas_lt_library().status_string, cuda::kCublasLtFile,
                       cublasLtGetStatusString);

  EXPECT_EQ(cudnnGetVersion() / 10000, CUDNN_MAJOR);
  REPRISE_EXPECT_FOUND(cuda::cudnn_library().create, cuda::kCudnnFile, cudnnCreate);
  REPRISE_EXPECT_FOUND(cuda::cudnn_library().set_stream, cuda::kCudnnFile, cudnnSetStream);
  REPRISE_EXPECT_FOUND(cuda::cudnn_library().error_string, cuda::kCudnnFile, cudnnGetErrorString);
  REPRISE_EXPECT_FOUND(cuda::cudnn_library().last_error, cuda::kCudnnFile, cudnnGetLastErrorString);

  ASSERT_EQ(curandGetProperty(MAJOR_VERSION, &major), CURAND_STATUS_SUCCESS);
  EXPECT_EQ(major, CURAND_VER_MAJOR);
  REPRISE_EXPECT_FOUND(cuda::curand_library().create, cuda::kCurandFile, curandCreateGenerator);
  REPRISE_EXPECT_FOUND(cuda::curand_library().set_stream, cuda::kCurandFile, curandSetStream);
  REPRISE_EXPECT_FOUND(cuda::curand_library().set_seed, cuda::kCurandFile,
                       curandSetPseudoRandomGeneratorSeed);
  REPRISE_EXPECT_FOUND(cuda::curand_library().set_offset, cuda::kCurandFile,
                       curandSetGeneratorOffset);
}

TEST(MathLibraries, AFailureIsToldInTheLibrarysWords) {
  for (const cublasStatus_t status : {CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_NOT_SUPPORTED}) {
    EXPECT_THAT(
        [&] { cuda::check(status, "a call"); },
        fails_with<BackendError>(cublasGetStatusName(status), cublasGetStatusString(status)));
  }
  EXPECT_THAT([] { cuda::check(CUDNN_STATUS_BAD_PARAM, "a call"); },
              fails_with<BackendError>("a call failed: CUDNN_STATUS_BAD_PARAM"));
}

TEST(MathLibraries, AMissingOneIsNamedWithItsFile) {
  EXPECT_THAT([] { (void)cuda::LibraryFile({"cuDNN", "cudnn", 0}).load(); },
              fails_with<BackendError>("cuDNN cannot be loaded", "libcudnn.so.0"));
}

}  // namespace
}  // namespace reprise::test
