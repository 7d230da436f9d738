#include "platform.h"

#include <cstring>
#include <new>

namespace framework {
namespace {

constexpr std::align_val_t kAlignment{256};

class Cpu final : public Platform {
 public:
  void* allocate(std::size_t bytes) override {
    return operator new(bytes, kAlignment, std::nothrow);
  }
  void release(void* memory) noexcept override { operator delete(memory, kAlignment); }
  void copy(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  [[nodiscard]] void* stream() const override { return nullptr; }
  void launch(const Blend& blend, void* /*stream*/) override {
    for (std::int64_t i = 0; i < blend.count; ++i) {
      blend.out[i] = (blend.a[i] + blend.b[(i + blend.shift) % blend.count]) / 2;
    }
  }
};

}  // namespace

std::shared_ptr<Platform> cpu_platform() {
  return std::make_shared<Cpu>();
}

Array::Array(const std::shared_ptr<Platform>& platform, std::int64_t count)
    : count_(count),
      memory_(static_cast<float*>(platform->allocate(size_bytes())),
              [platform](float* memory) { platform->release(memory); }) {
  if (!memory_) throw std::bad_alloc();
}

}  // namespace framework
