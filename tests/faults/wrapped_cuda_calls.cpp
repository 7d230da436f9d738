// The calls of CUDA and its libraries that can be made to fail, and those that end their handles.

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <utility>

#include "tests/faults/wrapper.h"

namespace {

using reprise::test::Destroys;
using reprise::test::FailsWith;
using reprise::test::Operation;

using RuntimeCall = FailsWith<cudaErrorUnknown>;
using RuntimeMaker = FailsWith<cudaErrorMemoryAllocation, 1>;
using BlasCall = FailsWith<CUBLAS_STATUS_INTERNAL_ERROR>;
using BlasMaker = FailsWith<CUBLAS_STATUS_ALLOC_FAILED, 1>;
using CudnnCall = FailsWith<CUDNN_STATUS_INTERNAL_ERROR>;
using CudnnMaker = FailsWith<CUDNN_STATUS_INTERNAL_ERROR, 1>;
using CompilerCall = FailsWith<NVRTC_ERROR_INTERNAL_ERROR, 0, Operation::compiler_call>;
using CompilerMaker = FailsWith<NVRTC_ERROR_OUT_OF_MEMORY, 1, Operation::compiler_call>;

// A capture ends even when the call fails.
struct EndsCapture {
  template <class Function>
  static cudaError_t call(Function real, cudaStream_t stream, cudaGraph_t* graph) {
    if (const cudaError_t status = real(stream, graph); status != cudaSuccess) return status;
    reprise::test::count_handles(1);
    if (!reprise::test::must_fail(Operation::library_call)) return cudaSuccess;
    (void)cudaGraphDestroy(std::exchange(*graph, nullptr));
    return cudaErrorStreamCaptureInvalidated;
  }
};

}  // namespace

REPRISE_WRAP(cudaEventElapsedTime, RuntimeCall)
REPRISE_WRAP(cudaEventQuery, RuntimeCall)
REPRISE_WRAP(cudaEventRecord, RuntimeCall)
REPRISE_WRAP(cudaEventRecordWithFlags, RuntimeCall)
REPRISE_WRAP(cudaEventSynchronize, RuntimeCall)
REPRISE_WRAP(cudaFuncGetAttributes, RuntimeCall)
REPRISE_WRAP(cudaFuncSetAttribute, RuntimeCall)
REPRISE_WRAP(cudaGetDevice, RuntimeCall)
REPRISE_WRAP(cudaGraphLaunch, RuntimeCall)
REPRISE_WRAP(cudaInitDevice, RuntimeCall)
REPRISE_WRAP(cudaLaunchKernelExC, RuntimeCall)
REPRISE_WRAP(cudaLibraryGetKernel, RuntimeCall)
REPRISE_WRAP(cudaMemGetInfo, RuntimeCall)
REPRISE_WRAP(cudaMemcpyAsync, RuntimeCall)
REPRISE_WRAP(cudaMemsetAsync, RuntimeCall)
REPRISE_WRAP(cudaStreamBeginCapture, RuntimeCall)
REPRISE_WRAP(cudaStreamGetCaptureInfo, RuntimeCall)
REPRISE_WRAP(cudaStreamIsCapturing, RuntimeCall)
REPRISE_WRAP(cudaStreamQuery, RuntimeCall)
REPRISE_WRAP(cudaStreamSynchronize, RuntimeCall)
REPRISE_WRAP(cudaStreamUpdateCaptureDependencies, RuntimeCall)
REPRISE_WRAP(cudaStreamWaitEvent, RuntimeCall)
REPRISE_WRAP(cudaEventCreateWithFlags, RuntimeMaker)
REPRISE_WRAP(cudaGraphInstantiate, RuntimeMaker)
REPRISE_WRAP(cudaHostAlloc, RuntimeMaker)
REPRISE_WRAP(cudaLibraryLoadData, RuntimeMaker)
REPRISE_WRAP(cudaMalloc, RuntimeMaker)
REPRISE_WRAP(cudaStreamCreateWithFlags, RuntimeMaker)
REPRISE_WRAP(cudaStreamEndCapture, EndsCapture)
REPRISE_WRAP(cudaEventDestroy, Destroys)
REPRISE_WRAP(cudaFree, Destroys)
REPRISE_WRAP(cudaFreeHost, Destroys)
REPRISE_WRAP(cudaGraphDestroy, Destroys)
REPRISE_WRAP(cudaGraphExecDestroy, Destroys)
REPRISE_WRAP(cudaLibraryUnload, Destroys)
REPRISE_WRAP(cudaStreamDestroy, Destroys)

REPRISE_WRAP(cublasLtMatmul, BlasCall)
REPRISE_WRAP(cublasLtMatmulAlgoCheck, BlasCall)
REPRISE_WRAP(cublasLtMatmulAlgoGetHeuristic, BlasCall)
REPRISE_WRAP(cublasLtMatmulDescSetAttribute, BlasCall)
REPRISE_WRAP(cublasLtMatmulPreferenceSetAttribute, BlasCall)
REPRISE_WRAP(cublasLtMatrixLayoutSetAttribute, BlasCall)
REPRISE_WRAP(cublasLtCreate, BlasMaker)
REPRISE_WRAP(cublasLtDestroy, Destroys)

REPRISE_WRAP(cudnnBackendExecute, CudnnCall)
REPRISE_WRAP(cudnnBackendFinalize, CudnnCall)
REPRISE_WRAP(cudnnBackendGetAttribute, CudnnCall)
REPRISE_WRAP(cudnnBackendSetAttribute, CudnnCall)
REPRISE_WRAP(cudnnSetStream, CudnnCall)
REPRISE_WRAP(cudnnBackendCreateDescriptor, CudnnMaker)
REPRISE_WRAP(cudnnCreate, CudnnMaker)
REPRISE_WRAP(cudnnBackendDestroyDescriptor, Destroys)
REPRISE_WRAP(cudnnDestroy, Destroys)

REPRISE_WRAP(nvrtcCompileProgram, CompilerCall)
REPRISE_WRAP(nvrtcGetCUBIN, CompilerCall)
REPRISE_WRAP(nvrtcGetCUBINSize, CompilerCall)
REPRISE_WRAP(nvrtcGetNumSupportedArchs, CompilerCall)
REPRISE_WRAP(nvrtcGetSupportedArchs, CompilerCall)
REPRISE_WRAP(nvrtcCreateProgram, CompilerMaker)
REPRISE_WRAP(nvrtcDestroyProgram, Destroys)
