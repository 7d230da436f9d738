#include "backends/cuda/stream.h"

#include <utility>

#include "backends/cuda/driver.h"
#include "backends/cuda/event.h"
#include "backends/cuda/library_check.h"
#include "backends/cuda/math_libraries.h"
#include "backends/cuda/native.h"
#include "backends/cuda/relaxed_capture.h"
#include "backends/cuda/timeline.h"
#include "backends/forks.h"
#include "memory/teardown.h"
#include "reprise/cuda.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

// The finalizer of SplitMix64.
constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31U);
}

// Reprise's own draws use Philox with `seed` itself as the key, which no stream may repeat.
constexpr std::uint64_t philox_key(std::uint64_t seed, std::uint64_t stream_number) {
  return scramble(scramble(seed) + (stream_number + 1) * 0x9E3779B97F4A7C15U);
}

ContextId current_context() {
  ContextId id = 0;
  if (driver().context_id(nullptr, &id) != CUDA_SUCCESS) throw BackendError("cuCtxGetId failed");
  return id;
}

// `create` makes a handle if none is idle, and `bind` sets it up whoever had it before. A handle
// that failed halfway is not kept.
template <class Owner, class Create, class Bind>
auto* made_once(Owner& owner, DeviceId device, const Create& create, const Bind& bind) {
  if (!owner) {
    const DeviceScope scope(device);
    const RelaxedCapture relaxed;
    Owner fresh = IdleHandles<typename Owner::pointer>::take(current_context(), create);
    bind(fresh.get());
    owner = std::move(fresh);
  }
  return owner.get();
}

}  // namespace

CudaStream::CudaStream(StreamSettings settings) : settings_(std::move(settings)) {
  const DeviceScope scope(settings_.device);
  const RelaxedCapture relaxed;
  if (settings_.lent) {
    native_ = *settings_.lent;
  } else {
    check(cudaStreamCreateWithFlags(&native_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    owned_.reset(native_);
  }
  timeline_ = std::make_shared<CudaTimeline>(settings_.device, native_);
}

CudaStream::~CudaStream() {
  if (is_claimed_by_parent(DeviceKind::cuda)) {
    // CUDA refuses a forked child's calls, but the math libraries promise nothing.
    const auto abandon = [](auto&... owners) { ((void)owners.release(), ...); };
    abandon(curand_, cudnn_, cublas_lt_, cublas_);
    return;
  }
  timeline_->close();
  std::optional<DeviceScope> scope;
  const RelaxedCapture relaxed;
  memory::without_throwing("ending a stream", [&] {
    scope.emplace(settings_.device);
    // The stream itself may go with work in flight, but that work uses the handles' memory.
    if (cublas_ || cublas_lt_ || cudnn_ || curand_) wait();
  });
  curand_.reset();
  cudnn_.reset();
  cublas_lt_.reset();
  cublas_.reset();
  owned_.reset();
}

cublasHandle_t CudaStream::cublas(std::span<std::byte> workspace) {
  const std::scoped_lock lock(handles_mutex_);
  auto* const handle = made_once(
      cublas_, device(),
      [](cublasHandle_t* made) { check(cublas_library().create(made), "cublasCreate"); },
      [&](cublasHandle_t made) {
        check(cublas_library().set_stream(made, native_), "cublasSetStream");
        check(cublas_library().set_pointer_mode(made, CUBLAS_POINTER_MODE_HOST),
              "cublasSetPointerMode");
        check(cublas_library().set_atomics_mode(made, CUBLAS_ATOMICS_NOT_ALLOWED),
              "cublasSetAtomicsMode");
        check(cublas_library().set_math_mode(
                  made, settings_.tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH),
              "cublasSetMathMode");
      });
  check(cublas_library().set_workspace(handle, workspace.data(), workspace.size()),
        "cublasSetWorkspace");
  return handle;
}

cublasLtHandle_t CudaStream::cublas_lt() {
  const std::scoped_lock lock(handles_mutex_);
  return made_once(
      cublas_lt_, device(),
      [](cublasLtHandle_t* made) { check(cublas_lt_library().create(made), "cublasLtCreate"); },
      [](cublasLtHandle_t) { /* It takes a stream with each call. */ });
}

cudnnHandle_t CudaStream::cudnn() {
  const std::scoped_lock lock(handles_mutex_);
  return made_once(
      cudnn_, device(),
      [](cudnnHandle_t* made) { check(cudnn_library().create(made), "cudnnCreate"); },
      [&](cudnnHandle_t made) {
        check(cudnn_library().set_stream(made, native_), "cudnnSetStream");
      });
}

curandGenerator_t CudaStream::curand() {
  const std::scoped_lock lock(handles_mutex_);
  auto* const generator = made_once(
      curand_, device(),
      [](curandGenerator_t* made) {
        check(curand_library().create(made, CURAND_RNG_PSEUDO_PHILOX4_32_10),
              "curandCreateGenerator");
      },
      [&](curandGenerator_t made) {
        check(curand_library().set_stream(made, native_), "curandSetStream");
      });
  if (const Seed::Setting seed = settings_.seed->get(); seed.number != curand_setting_) {
    check(curand_library().set_seed(generator, philox_key(seed.value, settings_.number)),
          "curandSetPseudoRandomGeneratorSeed");
    check(curand_library().set_offset(generator, 0), "curandSetGeneratorOffset");
    curand_setting_ = seed.number;
  }
  return generator;
}

std::unique_ptr<backend::Event> CudaStream::make_event(backend::EventUse use) const {
  return std::make_unique<CudaEvent>(device(), use);
}

std::shared_ptr<memory::Timeline> CudaStream::timeline() {
  return {shared_from_this(), timeline_.get()};
}

void CudaStream::wait() {
  const DeviceScope scope(device());
  const RelaxedCapture relaxed;
  check(cudaStreamSynchronize(native_), "cudaStreamSynchronize");
}

void CudaStream::wait_for(const backend::Event& event) {
  if (event.device().kind == DeviceKind::cpu) return;
  const DeviceScope scope(device());
  check(cudaStreamWaitEvent(native_, cuda::native(event)), "cudaStreamWaitEvent");
}

void CudaStream::wait_for(backend::Stream& other) {
  if (other.device().kind == DeviceKind::cuda) timeline_->follow(*as_cuda(other).timeline_);
}

void CudaStream::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device());
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native_), "cudaMemcpyAsync");
}

void CudaStream::clear(void* to, std::size_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device());
  check(cudaMemsetAsync(to, 0, bytes, native_), "cudaMemsetAsync");
}

CudaStream& as_cuda(backend::Stream& stream) {
  auto* const own = dynamic_cast<CudaStream*>(&stream);
  if (!own) throw InvalidArgument("this stream belongs to the CPU, so it has no CUDA stream");
  return *own;
}

cudaStream_t native(backend::Stream& stream) {
  return as_cuda(stream).native();
}

cudaStream_t stream(const Stream& stream) {
  return native(*stream.impl());
}

}  // namespace reprise::cuda
