#include "device/pending_releases.h"

#include <algorithm>
#include <utility>

#include "memory/teardown.h"

namespace reprise {

PendingReleases::~PendingReleases() {
  if (pending_.empty()) return;
  memory::without_throwing("waiting to release foreign memory",
                           [this] { pending_.back().last_use->wait(); });
}

void PendingReleases::add(std::shared_ptr<void> owner, backend::Stream& stream) {
  std::list<Pending> added;
  added.push_back({std::move(owner), stream.make_event(backend::EventUse::ordering)});
  {
    const std::scoped_lock lock(mutex_);
    added.back().last_use->record(stream);
    pending_.splice(pending_.end(), added);
  }
  drop_finished();
}

void PendingReleases::drop_finished() {
  std::list<Pending> finished;  // It outlives the lock.
  const std::scoped_lock lock(mutex_);
  const auto running =
      std::ranges::find_if(pending_, [](const Pending& next) { return !next.last_use->done(); });
  finished.splice(finished.end(), pending_, pending_.begin(), running);
}

}  // namespace reprise
