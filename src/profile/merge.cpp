// One profile from those of all ranks.

#include <algorithm>

#include "base/host_name.h"
#include "collective/group.h"
#include "device/recording_mark.h"
#include "report/formats.h"
#include "report/rows.h"
#include "report/timeline.h"
#include "report/validation.h"
#include "reprise/communicator.h"

namespace reprise {
namespace {

RankProfile summary_of(const Profile& profile) {
  report::validate(profile);
  const report::Timeline timeline = report::timeline_of(profile);
  return {.host = host_name(),
          .device = profile.device,
          .step = profile.step.in(report::step_view(profile)).median,
          .input_wait = profile.input_wait.median,
          .work = timeline.work,
          .communication = timeline.communication,
          .exposed = timeline.exposed};
}

}  // namespace

Profile Communicator::merge(const Profile& own) const {
  RecordingMark::refuse("Communicator::merge");
  if (size() == 1) return own;
  // Summaries travel as profiles with nothing else in them, so that there is one format.
  Profile summary;
  summary.ranks = {summary_of(own)};
  impl()->meet({"merging profiles", "a merge of profiles"});
  const collective::HostExchange& hosts = impl()->hosts();
  std::vector<RankProfile> ranks;
  for (const std::string& text : hosts.gather_texts(summary.json())) {
    ranks.push_back(report::parse_profile(text).ranks.at(0));
  }
  // All ranks end a step together, so its length says nothing of who held it up.
  const auto own_time = [](const RankProfile& one) { return one.work + one.input_wait; };
  const auto slowest =
      static_cast<int>(std::ranges::max_element(ranks, {}, own_time) - ranks.begin());
  Profile merged =
      report::parse_profile(hosts.text_of(slowest, slowest == rank() ? own.json() : ""));
  merged.ranks = std::move(ranks);
  merged.rank = static_cast<std::size_t>(slowest);
  return merged;
}

}  // namespace reprise
