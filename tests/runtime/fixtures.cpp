#include "tests/runtime/fixtures.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

#include "device/device_state.h"

namespace reprise::test {
namespace {

// Closes the devices after the last case, while CUDA is still loaded.
class SharedDevices final : public testing::Environment {
 public:
  const Device& get(const std::string& name) {
    if (!devices_.contains(name)) {
      devices_.emplace(name, Device::open(name, {.deterministic = true}));
    }
    return devices_.at(name);
  }

  void TearDown() override { devices_.clear(); }

 private:
  std::map<std::string, Device> devices_;
};

// NOLINTNEXTLINE(*-throwing-static-initialization, *-non-const-global-*): it must precede main.
testing::Environment* const kSharedDevices = testing::AddGlobalTestEnvironment(new SharedDevices);

class CountingReplayer final : public backend::Replayer {
 public:
  CountingReplayer(std::unique_ptr<backend::Replayer> real, std::shared_ptr<int> count)
      : real_(std::move(real)), count_(std::move(count)) {}

  [[nodiscard]] std::unique_ptr<backend::Replay> build(std::vector<backend::Task> tasks,
                                                       backend::Event* start) override {
    ++*count_;
    return real_->build(std::move(tasks), start);
  }

  [[nodiscard]] Microseconds launch_gap() override { return real_->launch_gap(); }

 private:
  std::unique_ptr<backend::Replayer> real_;
  std::shared_ptr<int> count_;
};

}  // namespace

const Device& shared_device(const std::string& name) {
  return dynamic_cast<SharedDevices&>(*kSharedDevices).get(name);
}

Tensor row(const Device& device, const Floats& values) {
  return device.tensor(values, {std::ssize(values)});
}

Tensor ramp(const Device& device, const Shape& shape, float first) {
  Floats values(Layout::dense(shape).element_count());
  std::iota(values.begin(), values.end(), first);
  return device.tensor(values, shape);
}

std::vector<std::uint32_t> bits_of(const Tensor& tensor) {
  const Floats values = tensor.to_vector();
  std::vector<std::uint32_t> bits(values.size());
  std::ranges::transform(values, bits.begin(),
                         [](float value) { return std::bit_cast<std::uint32_t>(value); });
  return bits;
}

void enqueue_copy(const Context& context, void* to, const void* from, std::size_t bytes) {
  context.stream().impl()->copy(to, from, bytes);
}

void exec_copy(std::string_view name, const Tensor& to, const Tensor& from, bool capturable) {
  to.device().exec(name, {.reads = {from}, .writes = {to}, .capturable = capturable},
                   [to, from](Context& context) {
                     enqueue_copy(context, context.write<void>(to), context.read<void>(from),
                                  to.layout().extent_bytes());
                   });
}

std::shared_ptr<const int> count_replays(const Device& device) {
  auto count = std::make_shared<int>(0);
  DeviceState& state = device.impl();
  state.set_replayer(std::make_unique<CountingReplayer>(state.backend().make_replayer(), count));
  return count;
}

}  // namespace reprise::test
