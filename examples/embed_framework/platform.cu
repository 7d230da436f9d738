#include <stdexcept>

#include "platform.h"

namespace framework {
namespace {

__global__ void blend_kernel(Blend blend) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < blend.count) blend.out[i] = (blend.a[i] + blend.b[(i + blend.shift) % blend.count]) / 2;
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

class Gpu final : public Platform {
 public:
  Gpu() { check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  ~Gpu() override { cudaStreamDestroy(stream_); }

  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    return cudaMalloc(&memory, bytes) == cudaSuccess ? memory : nullptr;
  }
  void release(void* memory) noexcept override {
    cudaStreamSynchronize(stream_);
    cudaFree(memory);
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
    check(cudaStreamSynchronize(stream_));
  }

  [[nodiscard]] void* stream() const override { return stream_; }
  void launch(const Blend& blend, void* stream) override {
    const auto blocks = static_cast<unsigned>((blend.count + 255) / 256);
    blend_kernel<<<blocks, 256, 0, static_cast<cudaStream_t>(stream)>>>(blend);
  }

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace

std::shared_ptr<Platform> gpu_platform() {
  return std::make_shared<Gpu>();
}

}  // namespace framework
