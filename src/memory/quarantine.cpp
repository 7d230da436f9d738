#include "memory/quarantine.h"

#include "memory/teardown.h"

namespace reprise::memory {

Quarantine::~Quarantine() {
  without_throwing("waiting for released memory", [&] { drain(); });
}

void Quarantine::admit(std::byte* block, Timeline* user) noexcept {
  without_throwing("releasing memory that the host can touch", [&] {
    if (!user || user->idle()) {
      pool_->release(block, nullptr);
    } else {
      const Entry entry{.block = block, .point = user->mark()};
      queues_[user->shared_from_this()].push_back(entry);
    }
  });
}

void Quarantine::collect() {
  for (auto& [user, queue] : queues_) {
    for (; !queue.empty() && user->passed(queue.front().point); queue.pop_front()) {
      pool_->release(queue.front().block, nullptr);
    }
  }
  std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
}

void Quarantine::drain() {
  for (auto& [user, queue] : queues_) {
    for (; !queue.empty(); queue.pop_front()) {
      user->wait(queue.front().point);
      pool_->release(queue.front().block, nullptr);
    }
  }
  queues_.clear();
}

}  // namespace reprise::memory
