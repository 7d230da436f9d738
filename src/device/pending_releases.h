#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "backends/backend.h"

namespace reprise {

/// The owners of foreign memory that work in flight may still use. Any thread may call any member.
/// An owner is dropped with no lock held, since that runs its framework's code.
class PendingReleases {
 public:
  PendingReleases() = default;
  /// Waits for the work.
  ~PendingReleases();
  PendingReleases(const PendingReleases&) = delete;
  PendingReleases& operator=(const PendingReleases&) = delete;
  PendingReleases(PendingReleases&&) = delete;
  PendingReleases& operator=(PendingReleases&&) = delete;

  /// Keeps `owner` until `stream`, the same in every call, has run all that it holds now.
  void add(std::shared_ptr<void> owner, backend::Stream& stream);

  /// Drops those whose work has run. It never blocks.
  void drop_finished();

 private:
  struct Pending {
    std::shared_ptr<void> owner;
    std::unique_ptr<backend::Event> last_use;
  };

  std::mutex mutex_;
  std::list<Pending> pending_;  // In stream order.
};

}  // namespace reprise
