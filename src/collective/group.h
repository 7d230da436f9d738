#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "collective/carrier.h"
#include "collective/host_exchange.h"
#include "compile/rendezvous.h"

namespace reprise::collective {

/// What a rank is about to do with the others. Its texts are compared line by line.
class Agenda {
 public:
  /// `subject` ends the words "the ranks disagree about".
  Agenda(std::string subject, std::string calls, runtime::Outline outline = {});

 private:
  friend class Group;

  struct Digest {
    std::uint64_t calls = 0;
    std::uint64_t inputs = 0;
    std::uint64_t ops = 0;
  };

  std::string subject_;
  std::string calls_;  ///< Every rank must have the same.
  std::string ops_;    ///< Other shapes may take other ops, so only ranks with equal inputs must.
  Digest digest_;
};

/// The state behind a `Communicator`.
class Group {
 public:
  /// `transport` is null for a process on its own, or with only a lent NCCL.
  Group(Device device, std::unique_ptr<Transport> transport, const CommunicatorOptions& options);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] Carrier& carrier() const { return *carrier_; }
  [[nodiscard]] const HostExchange& hosts() const { return hosts_; }

  /// Every collective of a recorded step writes this, which keeps them in one order. A temporary
  /// would make the first wait for whatever had its bytes before.
  [[nodiscard]] const Tensor& token() const { return token_; }

  /// Comes before all else that ranks do together. Throws `CommunicationError` on every rank if
  /// their agendas differ, and they can then meet again.
  /// If any rank `has_bad_index`, all throw `IndexOutOfRange`. They then hold a `StepLock`.
  void meet(const Agenda& agenda, bool has_bad_index = false);

  /// The same for a step, with the bad index that the device has reported. See
  /// `runtime::Rendezvous`.
  [[nodiscard]] std::uint64_t meet(const Agenda& agenda, std::uint64_t& id);

  /// Notes that all the collectives of the last rendezvous are enqueued.
  void note_launch() { ++launches_; }

 private:
  struct Attendee {
    Agenda::Digest digest;
    std::uint64_t id = 0;
    std::uint64_t launches = 0;
    std::uint64_t bad_index = 0;  ///< Zero for none.
  };

  void compare(const Attendee& own, const Agenda& agenda);
  void compare_ops(const Agenda& agenda) const;
  [[noreturn]] void throw_bad_index(int rank) const;
  [[noreturn]] void disagree(const std::string& subject, const std::string& own_text, int first,
                             int second) const;

  Device device_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Carrier> carrier_;
  HostExchange hosts_;
  std::vector<Attendee> attendees_;  // Of the latest rendezvous.
  std::uint64_t last_id_ = 0;
  std::uint64_t launches_ = 0;
  Tensor token_;
};

}  // namespace reprise::collective
