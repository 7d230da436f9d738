#pragma once

// A small framework's own allocator, stream and kernel. Nothing here knows of Reprise.

#include <cstddef>
#include <cstdint>
#include <memory>

namespace framework {

/// The kernel: out[i] = (a[i] + b[i + shift]) / 2, where the index wraps round.
struct Blend {
  const float* a = nullptr;
  const float* b = nullptr;
  float* out = nullptr;
  std::int64_t count = 0;
  std::int64_t shift = 0;
};

class Platform {
 public:
  Platform() = default;
  virtual ~Platform() = default;
  Platform(const Platform&) = delete;
  Platform& operator=(const Platform&) = delete;

  /// Aligned to 256 bytes, or null.
  [[nodiscard]] virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* memory) noexcept = 0;
  /// Between the host and the platform, after the work on its stream.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  /// A `cudaStream_t`, or null on the CPU.
  [[nodiscard]] virtual void* stream() const = 0;
  virtual void launch(const Blend& blend, void* stream) = 0;
};

[[nodiscard]] std::shared_ptr<Platform> cpu_platform();
/// Only a build with CUDA defines it.
[[nodiscard]] std::shared_ptr<Platform> gpu_platform();

/// The framework's own tensor: a row of floats.
class Array {
 public:
  Array(const std::shared_ptr<Platform>& platform, std::int64_t count);

  [[nodiscard]] const std::shared_ptr<float>& memory() const { return memory_; }
  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::size_t size_bytes() const { return count_ * sizeof(float); }

 private:
  std::int64_t count_;
  std::shared_ptr<float> memory_;
};

}  // namespace framework
