#include "backends/cpu/stream.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstring>

#include "backends/forks.h"
#include "reprise/error.h"

namespace reprise::cpu {
namespace {

class CpuEvent final : public backend::Event {
 public:
  [[nodiscard]] DeviceId device() const override { return {}; }
  void record(backend::Stream&) override { time_ = std::chrono::steady_clock::now(); }
  [[nodiscard]] bool done() const override { return true; }
  void wait() const override {}

  [[nodiscard]] Microseconds since(const backend::Event& start) const override {
    const auto* const earlier = dynamic_cast<const CpuEvent*>(&start);
    if (!earlier) throw InvalidArgument("an event of the CPU cannot be timed from one of a GPU");
    return time_.load() - earlier->time_.load();
  }

 private:
  std::atomic<std::chrono::steady_clock::time_point> time_;
};

class CpuStream final : public backend::Stream {
 public:
  [[nodiscard]] DeviceId device() const override { return {}; }

  [[nodiscard]] std::unique_ptr<backend::Event> make_event(backend::EventUse) const override {
    return std::make_unique<CpuEvent>();
  }

  [[nodiscard]] std::shared_ptr<memory::Timeline> timeline() override { return nullptr; }
  void wait() override {}
  // The host is this stream, so here the host does wait for a GPU.
  void wait_for(const backend::Event& event) override { event.wait(); }
  void wait_for(backend::Stream& other) override { other.wait(); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }

  void clear(void* to, std::size_t bytes) override {
    constexpr std::size_t kPieceBytes = std::size_t{256} << 10U;
    if (bytes < 4 * kPieceBytes) {
      if (bytes > 0) std::memset(to, 0, bytes);
      return;
    }
    with_live_team([=] {
#pragma omp parallel for schedule(static)
      for (std::size_t start = 0; start < bytes; start += kPieceBytes) {
        std::memset(static_cast<std::byte*>(to) + start, 0, std::min(kPieceBytes, bytes - start));
      }
    });
  }
};

}  // namespace

std::shared_ptr<backend::Stream> make_stream() {
  return std::make_shared<CpuStream>();
}

}  // namespace reprise::cpu
