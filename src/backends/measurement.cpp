#include "backends/measurement.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <random>

#include "base/text.h"
#include "memory/poison.h"
#include "reprise/error.h"

namespace reprise {
namespace {

constexpr int kTries = 4;

}  // namespace

Loan::Loan(const memory::Source& source, std::size_t bytes) : allocator_(source.allocator.get()) {
  const std::size_t free_bytes = source.capacity().free_bytes;
  void* const data = bytes <= free_bytes / 2 ? allocator_->allocate(bytes) : nullptr;
  if (data == nullptr) {
    throw OutOfMemory(fmt::format("measuring it takes {}, and only {} are free",
                                  readable_bytes(bytes), readable_bytes(free_bytes)),
                      bytes, free_bytes);
  }
  bytes_ = {static_cast<std::byte*>(data), bytes};
  if (source.poisoned) memory::unpoison(bytes_);
}

Loan::~Loan() {
  allocator_->deallocate(bytes_.data(), bytes_.size());
}

Microseconds best_time(backend::Stream& stream, const std::function<void()>& work) {
  // The first run loads code and touches pages, and lets the host get ahead of a GPU.
  work();
  std::vector<std::unique_ptr<backend::Event>> marks;
  const auto mark = [&] {
    marks.emplace_back(stream.make_event(backend::EventUse::timing))->record(stream);
  };
  mark();
  for (int run = 0; run < kTries; ++run) {
    work();
    mark();
  }
  stream.wait();
  Microseconds best = Microseconds::max();
  for (int run = 0; run < kTries; ++run) best = std::min(best, marks[run + 1]->since(*marks[run]));
  return best;
}

std::vector<float> random_operands(std::size_t count) {
  std::minstd_rand random(count);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return normal(random); });
  return values;
}

}  // namespace reprise
