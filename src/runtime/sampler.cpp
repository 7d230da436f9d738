#include "runtime/sampler.h"

#include <algorithm>
#include <utility>

namespace reprise::runtime {
namespace {

constexpr std::size_t kMaxTracks = 16;

}  // namespace

// NOLINTNEXTLINE(*-random-generator-seed): sampling should repeat.
Sampler::Sampler(Device device, const ProfilerOptions& options)
    : device_(std::move(device)), options_(options) {}

void Sampler::set_enabled(bool enabled) {
  const std::scoped_lock lock(mutex_);
  enabled_ = enabled;
}

std::optional<View> Sampler::next_view(const PreparedStep& step) {
  const std::scoped_lock lock(mutex_);
  if (!enabled_) return std::nullopt;
  if (unread_timer_ && unread_timer_->finish().done()) collect();
  Track& track = select_track(step);
  if (track.steps_seen++ < track.next_due || unread_timer_) return std::nullopt;
  return options_.view.value_or(track.steps_timed % 2 == 0 ? View::alone : View::as_run);
}

void Sampler::launched(std::shared_ptr<StepTimer> timer, View view) {
  const std::scoped_lock lock(mutex_);
  unread_timer_ = std::move(timer);
  unread_track_ = &tracks_.front();
  unread_view_ = view;
  const std::size_t latest = unread_track_->steps_seen - 1;
  unread_track_->next_due = latest + std::min(options_.every, SIZE_MAX - latest);
}

std::vector<Track> Sampler::tracks() {
  const std::scoped_lock lock(mutex_);
  if (unread_timer_) {
    unread_timer_->finish().wait();
    collect();
  }
  std::vector<Track> timed;
  std::ranges::copy_if(tracks_, std::back_inserter(timed),
                       [](const Track& track) { return track.steps_timed > 0; });
  return timed;
}

Track& Sampler::select_track(const PreparedStep& step) {
  if (const auto found = std::ranges::find(tracks_, step.plan, &Track::plan);
      found != tracks_.end()) {
    tracks_.splice(tracks_.begin(), tracks_, found);
    return tracks_.front();
  }
  if (tracks_.size() == kMaxTracks) {
    // The least timed goes, unless its reading is on the way.
    tracks_.erase(std::ranges::min_element(tracks_, {}, [this](const Track& track) {
      return unread_timer_ && &track == unread_track_ ? SIZE_MAX : track.steps_timed;
    }));
  }
  return tracks_.emplace_front(
      Track{.plan = step.plan, .inputs = describe_inputs(step), .next_due = options_.warm_up});
}

void Sampler::collect() {
  std::exchange(unread_timer_, nullptr)->read(unread_view_, readings_);
  Track& track = *unread_track_;
  ++track.steps_timed;
  for (const View view : {View::alone, View::as_run}) {
    // With one lane, the two views are the same.
    if (view == unread_view_ || track.plan->lane_count == 1) {
      keep_sample(track.views.at(static_cast<std::size_t>(view)));
    }
  }
}

// Reservoir sampling: every step so far is as likely as any other to be among those kept.
void Sampler::keep_sample(Samples& samples) {
  const std::size_t earlier = samples.count++;
  if (earlier < options_.max_samples) {
    samples.kept.push_back(readings_);
    return;
  }
  const std::size_t place = std::uniform_int_distribution<std::size_t>(0, earlier)(random_);
  if (place < samples.kept.size()) samples.kept[place] = readings_;
}

}  // namespace reprise::runtime
