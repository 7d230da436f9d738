#include "bridge.h"

#include <utility>

#if REPRISE_CUDA
#include "reprise/cuda.h"
#endif

namespace framework {
namespace {

using reprise::Context;
using reprise::Device;
using reprise::Tensor;

class LentAllocator final : public reprise::Allocator {
 public:
  explicit LentAllocator(std::shared_ptr<Platform> platform) : platform_(std::move(platform)) {}

  void* allocate(std::size_t bytes) override { return platform_->allocate(bytes); }
  void deallocate(void* memory, std::size_t) noexcept override { platform_->release(memory); }

 private:
  std::shared_ptr<Platform> platform_;
};

Device open_on(const std::shared_ptr<Platform>& platform) {
  reprise::DeviceOptions options{.allocator = std::make_shared<LentAllocator>(platform)};
  if (platform->stream() == nullptr) return Device::open("cpu", options);
  options.compute_stream = reprise::LentStream{platform->stream()};
  return Device::open("cuda", options);
}

// While a replay is built, this is not the framework's own stream but one that is being captured.
void* stream_of([[maybe_unused]] const Context& context, const Platform& platform) {
#if REPRISE_CUDA
  if (platform.stream() != nullptr) return reprise::cuda::stream(context);
#endif
  return platform.stream();
}

}  // namespace

Bridge::Bridge(std::shared_ptr<Platform> platform)
    : platform_(std::move(platform)), device_(open_on(platform_)) {}

Tensor Bridge::lend(const Array& array) const {
  return device_.borrow(array.memory().get(), reprise::Layout::dense({array.count()}),
                        array.memory());
}

void Bridge::blend(std::string_view name, const Tensor& out, const Tensor& a, const Tensor& b,
                   std::int64_t shift, reprise::SourceLine where) const {
  const auto launch = [=, platform = platform_](Context& context) {
    const Blend blend{.a = context.read(a),
                      .b = context.read(b),
                      .out = context.write(out),
                      .count = out.shape()[0],
                      .shift = shift};
    platform->launch(blend, stream_of(context, *platform));
  };
  device_.exec(name, {.reads = {a, b}, .writes = {out}, .capturable = true}, launch, where);
}

}  // namespace framework
