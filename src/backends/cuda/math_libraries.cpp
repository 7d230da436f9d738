#include "backends/cuda/math_libraries.h"

#include <fmt/format.h>

#include <type_traits>

// A process may hold two copies of a library, since frameworks load theirs by path, and a handle
// must come from the copy that is called with it. A weak reference is bound as the ops' and the
// host's own calls are, or is null, and does not make the library a dependency.
#pragma weak cublasCreate_v2
#pragma weak cublasSetStream_v2
#pragma weak cublasSetPointerMode_v2
#pragma weak cublasSetAtomicsMode
#pragma weak cublasSetMathMode
#pragma weak cublasSetWorkspace_v2
#pragma weak cublasLtCreate
#pragma weak cublasLtGetStatusName
#pragma weak cublasLtGetStatusString
#pragma weak cudnnCreate
#pragma weak cudnnSetStream
#pragma weak cudnnGetErrorString
#pragma weak cudnnGetLastErrorString
#pragma weak curandCreateGenerator
#pragma weak curandSetStream
#pragma weak curandSetPseudoRandomGeneratorSeed
#pragma weak curandSetGeneratorOffset

#define REPRISE_BIND(place, file, function) bind_or_load(place, &(function), file, #function)

namespace reprise::cuda {
namespace {

// The pragma would miss this one, since it is overloaded.
// NOLINTNEXTLINE(readability-static-definition-in-anonymous-namespace): the attribute needs it.
[[gnu::weakref("cublasGemmEx")]] static std::remove_pointer_t<CublasLibrary::Gemm> linked_gemm;

template <class Function>
void bind_or_load(Function& place, std::type_identity_t<Function> linked, const LibraryFile& file,
                  const char* name) {
  place = linked;
  if (place == nullptr) file.load().look_up(place, name);
}

}  // namespace

Symbols<BackendError> LibraryFile::load() const {
  return Symbols<BackendError>::load(owner, fmt::format("lib{}.so.{}", stem, major));
}

const CublasLibrary& cublas_library() {
  static const CublasLibrary calls = [] {
    CublasLibrary found;
    REPRISE_BIND(found.create, kCublasFile, cublasCreate_v2);
    REPRISE_BIND(found.set_stream, kCublasFile, cublasSetStream_v2);
    REPRISE_BIND(found.set_pointer_mode, kCublasFile, cublasSetPointerMode_v2);
    REPRISE_BIND(found.set_atomics_mode, kCublasFile, cublasSetAtomicsMode);
    REPRISE_BIND(found.set_math_mode, kCublasFile, cublasSetMathMode);
    REPRISE_BIND(found.set_workspace, kCublasFile, cublasSetWorkspace_v2);
    bind_or_load(found.gemm, &linked_gemm, kCublasFile, "cublasGemmEx");
    return found;
  }();
  return calls;
}

const CublasLtLibrary& cublas_lt_library() {
  static const CublasLtLibrary calls = [] {
    CublasLtLibrary found;
    REPRISE_BIND(found.create, kCublasLtFile, cublasLtCreate);
    REPRISE_BIND(found.status_name, kCublasLtFile, cublasLtGetStatusName);
    REPRISE_BIND(found.status_string, kCublasLtFile, cublasLtGetStatusString);
    return found;
  }();
  return calls;
}

const CudnnLibrary& cudnn_library() {
  static const CudnnLibrary calls = [] {
    CudnnLibrary found;
    REPRISE_BIND(found.create, kCudnnFile, cudnnCreate);
    REPRISE_BIND(found.set_stream, kCudnnFile, cudnnSetStream);
    REPRISE_BIND(found.error_string, kCudnnFile, cudnnGetErrorString);
    REPRISE_BIND(found.last_error, kCudnnFile, cudnnGetLastErrorString);
    return found;
  }();
  return calls;
}

const CurandLibrary& curand_library() {
  static const CurandLibrary calls = [] {
    CurandLibrary found;
    REPRISE_BIND(found.create, kCurandFile, curandCreateGenerator);
    REPRISE_BIND(found.set_stream, kCurandFile, curandSetStream);
    REPRISE_BIND(found.set_seed, kCurandFile, curandSetPseudoRandomGeneratorSeed);
    REPRISE_BIND(found.set_offset, kCurandFile, curandSetGeneratorOffset);
    return found;
  }();
  return calls;
}

}  // namespace reprise::cuda
