#include "execute/sampler.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/cuda/tracer.h"
#include "base/build.h"
#include "device/device_state.h"
#include "memory/teardown.h"
#include "reprise/error.h"

namespace reprise::runtime {
namespace {

constexpr std::size_t kMaxDroppedPlans = 14;
constexpr std::size_t kPlansWithWarmUp = 16;
// No queue of launches is this long.
constexpr std::size_t kMaxSpacing = std::size_t{1} << 16U;

std::unique_ptr<backend::Tracer> make_tracer([[maybe_unused]] DeviceId device) {
  if constexpr (kCudaBuilt) {
    if (device.kind == DeviceKind::cuda) return cuda::make_tracer();
  }
  throw BackendError("only a GPU has them");
}

}  // namespace

// NOLINTNEXTLINE(*-random-generator-seed): sampling should repeat.
Sampler::Sampler(Device device, const ProfilerOptions& options)
    : device_(std::move(device)),
      options_(options),
      open_gaps_(&device_.impl().attachments().get<OpenGaps>()),
      clocks_(device_.id()) {
  try {
    if (options.kernels) tracer_ = make_tracer(device_.id());
  } catch (const BackendError& error) {
    tracing_obstacle_ = error.what();
  }
}

Sampler::~Sampler() {
  close_gap();
  // The tracer goes only once its work has ended, so that no record reaches CUPTI's next user.
  if (!tracer_ || unread_.empty()) return;
  memory::without_throwing("waiting for a traced step",
                           [this] { unread_.back().slot->probe.timer->finish().wait(); });
}

void Sampler::set_enabled(bool enabled) {
  const std::scoped_lock lock(mutex_);
  enabled_ = enabled;
  if (!enabled) recycle(close_gap());
}

void Sampler::on_drop(Dropped dropped) {
  const std::scoped_lock lock(mutex_);
  dropped_ = std::move(dropped);
}

Probe* Sampler::begin_step(const PreparedStep& step, std::size_t plan_count) {
  const std::scoped_lock lock(mutex_);
  launching_ = nullptr;
  if (!enabled_) return nullptr;
  std::unique_ptr<StepGap> gap = close_gap();
  Follower& follower = select_follower(step, plan_count);
  if (follower.track.steps_seen++ >= follower.next_due) launching_ = claim_slot(follower);
  if (launching_ != nullptr) {
    std::swap(launching_->gap, gap);
    launching_->probe.launches.clear();
    trace_cut_ = false;
  }
  recycle(std::move(gap));
  return launching_ == nullptr ? nullptr : &launching_->probe;
}

void Sampler::end_step() {
  const std::scoped_lock lock(mutex_);
  if (followers_.empty()) return;
  Follower& follower = followers_.front();
  if (Slot* const slot = std::exchange(launching_, nullptr)) {
    if (trace_cut_) slot->probe.launches.clear();
    unread_.push_back({.follower = &follower, .slot = slot});
    slot->unread = true;
    ++follower.launched.at(static_cast<std::size_t>(slot->probe.timer->view()));
    schedule(follower);
    clocks_.read();
  }
  if (!enabled_ || follower.track.steps_seen < follower.next_due) return;
  // Reading comes here, while the device is busy, and not in the gap before the step that is due.
  collect_finished();
  open_gap();
}

std::vector<Track> Sampler::tracks() {
  const std::scoped_lock lock(mutex_);
  collect_all();
  recycle(close_gap());  // The report is no part of the loop.
  std::vector<Track> timed;
  for (const Follower& follower : followers_) {
    if (follower.track.steps_timed > 0) timed.push_back(follower.track);
  }
  return timed;
}

Overheads Sampler::overheads() {
  if (device_.id().kind == DeviceKind::cpu) return {};
  if (const std::scoped_lock lock(mutex_); overheads_) return *overheads_;
  // In the order in which a step takes them.
  const std::scoped_lock quiet(stream().launch_mutex());
  const std::scoped_lock lock(mutex_);
  stream().wait();
  collect_finished();
  trace_cut_ = true;
  if (!overheads_) overheads_ = measure_overheads(device_, tracer_.get());
  return *overheads_;
}

std::optional<std::string> Sampler::tracing_obstacle() const {
  if (!options_.kernels) return std::nullopt;
  return tracer_ ? tracer_->failure() : tracing_obstacle_;
}

std::vector<std::string> Sampler::clock_notes() {
  const std::scoped_lock lock(mutex_);
  return clocks_.notes();
}

Sampler::Follower& Sampler::select_follower(const PreparedStep& step, std::size_t plan_count) {
  const auto found = std::ranges::find_if(
      followers_, [&](const Follower& follower) { return follower.track.plan == step.plan; });
  if (found != followers_.end()) {
    followers_.splice(followers_.begin(), followers_, found);
    return followers_.front();
  }
  while (followers_.size() >= plan_count + kMaxDroppedPlans) drop_least_timed();
  Follower& follower = followers_.emplace_front(Follower{
      .track = {.plan = step.plan,
                .inputs = describe_inputs(step),
                .one_view = step.plan->lane_count == 1 && device_.id().kind == DeviceKind::cpu},
      .next_due = options_.warm_up,
      .spacing = options_.every});
  // Among many sizes most are rare. Each step is as likely to be timed as any other from here on.
  if (++plans_seen_ > kPlansWithWarmUp) {
    follower.track.drawn_from = options_.every;
    follower.next_due = std::uniform_int_distribution<std::size_t>(0, options_.every - 1)(random_);
  }
  return follower;
}

void Sampler::drop_least_timed() {
  // Of equals the one that has not run for longest, so that a new plan gets past its warm-up.
  const auto least_timed =
      std::prev(std::ranges::min_element(followers_.rbegin(), followers_.rend(), {},
                                         &Follower::steps_launched)
                    .base());
  if (std::ranges::any_of(least_timed->slots, &Slot::unread)) collect_all();
  std::erase_if(unread_, [&](const Unread& unread) { return unread.follower == &*least_timed; });
  if (dropped_ && least_timed->track.steps_timed > 0) dropped_(device_, least_timed->track);
  followers_.erase(least_timed);
}

// Putting a step off until a probe is free would time the first step after each wait of the host,
// and little else. So the step is passed over, and timed steps move apart until the probes suffice.
Sampler::Slot* Sampler::claim_slot(Follower& follower) {
  Slot* slot = free_slot(follower);
  const bool reads_first = slot == nullptr;
  if (reads_first) {
    collect_finished();
    slot = free_slot(follower);
  }
  if (slot == nullptr) {
    ++follower.track.steps_passed_over;
    if (follower.spacing < kMaxSpacing) follower.spacing *= 2;
    schedule(follower);
    return nullptr;
  }
  if (unread_.size() < kMaxProbes / 2) {
    follower.spacing = std::max(options_.every, follower.spacing - (follower.spacing + 3) / 4);
  }
  slot->probe.delayed = reads_first || !slot->probe.timer;
  if (!slot->probe.timer) {
    const auto number = static_cast<std::size_t>(slot - follower.slots.data());
    slot->probe.number = number;
    slot->probe.tracer = tracer_.get();
    slot->probe.timer =
        std::make_shared<StepTimer>(follower.track.plan, view_of(follower.track, number), device_);
  }
  slot->place =
      draw_place(follower.launched.at(static_cast<std::size_t>(slot->probe.timer->view())));
  slot->probe.traced = tracer_ && slot->place;
  return slot;
}

// Reservoir sampling: every step so far is as likely as any other to be among those kept. The draw
// comes first so that only those are traced, since CUPTI keeps a few bytes of each traced launch.
std::optional<std::size_t> Sampler::draw_place(std::size_t earlier) {
  if (earlier < options_.max_samples) return earlier;
  const std::size_t place = std::uniform_int_distribution<std::size_t>(0, earlier)(random_);
  return place < options_.max_samples ? std::optional(place) : std::nullopt;
}

// Timed steps alternate between the views, and so do the slots.
View Sampler::view_of(const Track& track, std::size_t number) const {
  if (track.one_view) return View::alone;
  return options_.view.value_or(number % 2 == 0 ? View::alone : View::as_run);
}

Sampler::Slot* Sampler::free_slot(Follower& follower) const {
  const View wanted = view_of(follower.track, follower.steps_launched());
  for (std::size_t number = 0; number < kMaxProbes; ++number) {
    Slot& slot = follower.slots[number];
    if (!slot.unread && view_of(follower.track, number) == wanted) return &slot;
  }
  return nullptr;
}

// A widened spacing is drawn at random, so that it cannot fall in step with the host's waits.
void Sampler::schedule(Follower& follower) {
  const std::size_t distance =
      std::uniform_int_distribution<std::size_t>(options_.every, follower.spacing)(random_);
  const std::size_t latest = follower.track.steps_seen - 1;
  follower.next_due = latest + std::min(distance, SIZE_MAX - latest);
}

void Sampler::open_gap() {
  recycle(close_gap());
  if (spare_gaps_.empty()) spare_gaps_.push_back(std::make_unique<StepGap>(stream()));
  open_gaps_->open(*spare_gaps_.back(), stream());
  open_gap_ = std::move(spare_gaps_.back());
  spare_gaps_.pop_back();
}

std::unique_ptr<StepGap> Sampler::close_gap() {
  if (open_gap_) open_gaps_->close(*open_gap_);
  return std::move(open_gap_);
}

void Sampler::recycle(std::unique_ptr<StepGap> gap) {
  if (gap) spare_gaps_.push_back(std::move(gap));
}

void Sampler::collect_all() {
  if (!unread_.empty()) unread_.back().slot->probe.timer->finish().wait();
  collect_finished();
}

void Sampler::collect_finished() {
  const auto finished = [](const Unread& step) { return step.slot->probe.timer->finish().done(); };
  if (unread_.empty()) return;
  std::vector<backend::Activity> activities;
  if (tracer_) {
    // Emptying it loses the records of a step that is still running.
    if (!finished(unread_.back())) return;
    activities = tracer_->take();
    trace_cut_ = true;
  }
  while (!unread_.empty() && finished(unread_.front())) {
    const Unread step = unread_.front();
    unread_.erase(unread_.begin());
    step.slot->unread = false;
    collect(step, activities);
  }
}

void Sampler::collect(const Unread& step, std::span<const backend::Activity> activities) {
  Track& track = step.follower->track;
  const Probe& probe = step.slot->probe;
  Samples& samples = track.views.at(static_cast<std::size_t>(probe.timer->view()));
  const StepGap* const gap =
      probe.delayed || track.plan->slots.empty() ? nullptr : step.slot->gap.get();
  if (const std::optional<std::size_t> place = step.slot->place) {
    const auto sample = std::make_shared<Sample>(probe.timer->read());
    if (gap != nullptr) {
      sample->gap = static_cast<float>(gap->length(*probe.timer->segment_start(0)).count());
      sample->input_wait = static_cast<float>(gap->input_wait().count());
    }
    if (auto kernels = attribute(activities, probe.launches, probe.timer->view())) {
      sample->kernels = std::move(*kernels);
    } else {
      ++track.traces_rejected;
    }
    (*place < samples.kept.size() ? samples.kept[*place] : samples.kept.emplace_back()) = sample;
  }
  ++samples.count;
  ++track.steps_timed;
  if (gap != nullptr) ++track.gaps_timed;
  recycle(std::move(step.slot->gap));
}

}  // namespace reprise::runtime
