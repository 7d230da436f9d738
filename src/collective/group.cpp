#include "collective/group.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "collective/nccl_carrier.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "record/issue.h"
#include "reprise/error.h"

namespace reprise::collective {
namespace {

constexpr std::size_t kLongestLineShown = 200;
constexpr std::uint64_t kOddFactor = 0x9E3779B97F4A7C15;

// It is borrowed, so that a failed step does not mark it as invalid.
Tensor make_token(const Device& device) {
  const auto memory = std::make_shared<Reservation>(device.reserve(1));
  const Tensor token = device.borrow(memory->data(), Layout::dense({1}, DType::uint8), memory);
  runtime::set_name(token, "order of collectives");
  return token;
}

// What tells this rank's GPU from all others, or nothing if NCCL cannot serve it.
std::string gpu_identity(const Device& device) {
  if (device.id().kind != DeviceKind::cuda) return "";
  std::string obstacle = "Reprise was built without NCCL";
  if constexpr (kNcclBuilt) {
    try {
      return identify_for_nccl(device.id());
    } catch (const CommunicationError& error) {
      obstacle = error.what();
    }
  }
  LOG(WARNING) << "tensors will travel through host memory, which is slow: " << obstacle;
  return "";
}

std::unique_ptr<Carrier> choose_carrier(const Device& device, Transport* transport,
                                        const CommunicatorOptions& options) {
  if (options.lent_nccl != nullptr) {
    if constexpr (kNcclBuilt) return borrow_nccl_carrier(device, options);
    throw InvalidArgument("lent_nccl is set, but Reprise was built without NCCL");
  }
  if (transport == nullptr) return make_lone_carrier();
  const std::vector<std::string> gpus = HostExchange(*transport).gather_texts(gpu_identity(device));
  if constexpr (kNcclBuilt) {
    // NCCL refuses two ranks on one GPU.
    const std::set distinct(gpus.begin(), gpus.end());
    if (distinct.size() == gpus.size() && !distinct.contains("")) {
      return make_nccl_carrier(device, *transport, options.timeout);
    }
  }
  return make_host_carrier(device, *transport);
}

// The line of `text` that starts at `start`.
std::string show_line(std::string_view text, std::size_t start) {
  if (start >= text.size()) return "nothing more";
  const std::string_view line = text.substr(start, text.find('\n', start) - start);
  return quote(line.substr(0, kLongestLineShown));
}

}  // namespace

Agenda::Agenda(std::string subject, std::string calls, runtime::Outline outline)
    : subject_(std::move(subject)), calls_(std::move(calls)), ops_(std::move(outline.ops)) {
  const std::hash<std::string> hash;
  digest_ = {.calls = hash(calls_), .inputs = hash(outline.inputs), .ops = hash(ops_)};
}

Group::Group(Device device, std::unique_ptr<Transport> transport,
             const CommunicatorOptions& options)
    : device_(std::move(device)),
      transport_(std::move(transport)),
      carrier_(choose_carrier(device_, transport_.get(), options)),
      attendees_(carrier_->size()),
      token_(make_token(device_)) {
  if (transport_) {
    hosts_ = HostExchange(*transport_);
  } else if (options.lent_nccl != nullptr) {
    hosts_ = HostExchange(device_, *carrier_);
  }
  if (hosts_.rank() != carrier_->rank() || hosts_.size() != carrier_->size()) {
    throw InvalidArgument(fmt::format("this is rank {} of {} in {}, but {} of {} in lent_nccl",
                                      hosts_.rank(), hosts_.size(),
                                      options.lent_transport ? "lent_transport" : "lent_mpi",
                                      carrier_->rank(), carrier_->size()));
  }
}

void Group::meet(const Agenda& agenda, bool has_bad_index) {
  compare({.digest = agenda.digest_, .launches = launches_, .bad_index = has_bad_index ? 1U : 0U},
          agenda);
}

std::uint64_t Group::meet(const Agenda& agenda, std::uint64_t& id) {
  const ErrorFlag& error_flag = device_.impl().error_flag();
  error_flag.check_abandoned();
  if (id == 0) id = ++last_id_;
  compare({.digest = agenda.digest_,
           .id = id,
           .launches = launches_,
           .bad_index = error_flag.pending_index_fault()},
          agenda);
  std::uint64_t key = 0;
  for (const Attendee& attendee : attendees_) key = (key ^ attendee.id) * kOddFactor + (key >> 32U);
  return key;
}

void Group::compare(const Attendee& own, const Agenda& agenda) {
  attendees_[hosts_.rank()] = own;
  hosts_.gather(attendees_);
  // Its next collective would be matched with the one that the others have left waiting on a GPU.
  const auto [fewest, most] = std::ranges::minmax_element(attendees_, {}, &Attendee::launches);
  if (fewest->launches != most->launches) {
    throw CommunicationError(fmt::format(
        "the job has broken up: rank {} failed in a step or a collective that others ran",
        fewest - attendees_.begin()));
  }
  for (int rank = 1; rank < hosts_.size(); ++rank) {
    if (attendees_[rank].digest.calls != attendees_.front().digest.calls) {
      disagree(agenda.subject_, agenda.calls_, 0, rank);
    }
  }
  compare_ops(agenda);
  for (int rank = 0; rank < hosts_.size(); ++rank) {
    if (attendees_[rank].bad_index != 0) throw_bad_index(rank);
  }
}

void Group::throw_bad_index(int rank) const {
  // Its own report may still be on its way, and would be thrown at the next rendezvous again.
  device_.compute_stream().impl()->wait();
  device_.impl().error_flag().check_before_step();
  throw IndexOutOfRange(fmt::format(
      "rank {} has the error of an index or label out of range, so no rank runs this step", rank));
}

void Group::compare_ops(const Agenda& agenda) const {
  const auto has_own_ops = [&](const Attendee& other) {
    return other.digest.ops == agenda.digest_.ops;
  };
  if (std::ranges::all_of(attendees_, has_own_ops)) return;
  std::map<std::uint64_t, int> first_with_inputs;
  for (int rank = 0; rank < hosts_.size(); ++rank) {
    const Agenda::Digest& digest = attendees_[rank].digest;
    const int first = first_with_inputs.try_emplace(digest.inputs, rank).first->second;
    if (attendees_[first].digest.ops != digest.ops) {
      disagree(agenda.subject_, agenda.ops_, first, rank);
    }
  }
}

void Group::disagree(const std::string& subject, const std::string& own_text, int first,
                     int second) const {
  const std::string a = hosts_.text_of(first, own_text);
  const std::string b = hosts_.text_of(second, own_text);
  const std::string_view common(a.begin(), std::ranges::mismatch(a, b).in1);
  const std::size_t start = common.rfind('\n') + 1;
  throw CommunicationError(
      fmt::format("the ranks disagree about {}: where rank {} has {}, rank {} has {}", subject,
                  first, show_line(a, start), second, show_line(b, start)));
}

}  // namespace reprise::collective
