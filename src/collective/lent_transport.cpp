// The collectives, from a host's transfers between pairs of ranks. Each rank combines its own part
// of a tensor, so the host needs to know nothing of dtypes, and the one that is silent has a name.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <string>
#include <type_traits>
#include <vector>

#include "base/element.h"
#include "collective/combined.h"
#include "collective/time_limit.h"
#include "collective/transport.h"
#include "reprise/error.h"

namespace reprise::collective {
namespace {

using Bytes = std::span<std::byte>;
using Transfer = LentTransport::Transfer;

template <class T>
T combined_elements(T a, T b, Combination how) {
  if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;  // Its sum wraps around.
    if (how != Combination::sum) return how == Combination::max ? std::max(a, b) : std::min(a, b);
    return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
  } else {
    return from_float<T>(combined(to_float(a), to_float(b), how));
  }
}

void combine(Bytes own, Bytes others, const Pattern& pattern) {
  with_element_type(pattern.dtype, [&]<class T>(T /*element*/) {
    const std::span into(reinterpret_cast<T*>(own.data()), own.size() / sizeof(T));
    std::transform(into.begin(), into.end(), reinterpret_cast<const T*>(others.data()),
                   into.begin(),
                   [how = pattern.combination](T a, T b) { return combined_elements(a, b, how); });
  });
}

class PairwiseTransport final : public Transport {
 public:
  explicit PairwiseTransport(const CommunicatorOptions& options)
      : lent_(*options.lent_transport), timeout_(options.timeout) {}

  [[nodiscard]] std::string_view name() const override { return lent_.name; }
  [[nodiscard]] int rank() const override { return lent_.rank; }
  [[nodiscard]] int size() const override { return lent_.size; }

  [[nodiscard]] Bytes buffer(std::size_t bytes) override {
    check_usable();
    return room_in(memory_->buffer, bytes);
  }

  void exchange(Channel channel, const Pattern& pattern, std::size_t count) override {
    check_usable();
    if (count == 0) return;
    const bool counts_a_part =
        pattern.kind == Kind::all_gather || pattern.kind == Kind::reduce_scatter;
    const std::size_t each = size_bytes(pattern.dtype);
    const Bytes whole = buffer(count * each * (counts_a_part ? size() : 1));
    if (pattern.kind == Kind::broadcast) {
      transfer(channel, [&](int other) {
        return Transfer{other, rank() == pattern.root ? whole : Bytes(),
                        other == pattern.root ? whole : Bytes()};
      });
      return;
    }
    const std::vector<Bytes> parts = parts_of(whole, each);
    const Bytes own = parts[rank()];
    if (pattern.kind != Kind::all_gather) reduce_own_part(channel, pattern, parts);
    if (pattern.kind == Kind::reduce_scatter) {
      std::memmove(whole.data(), own.data(), own.size());
    } else {
      transfer(channel, [&](int other) { return Transfer{other, own, parts[other]}; });
    }
  }

 private:
  // All that the host may still use after a wait was given up.
  struct Memory {
    std::vector<std::byte> buffer;
    std::vector<std::byte> incoming;
  };

  static Bytes room_in(std::vector<std::byte>& memory, std::size_t bytes) {
    if (memory.size() < bytes) memory.resize(bytes);
    return Bytes(memory).first(bytes);
  }

  void check_usable() const {
    if (!memory_) throw CommunicationError("the job has broken up: " + why_given_up_);
  }

  // One for each rank, as equal as whole elements allow.
  [[nodiscard]] std::vector<Bytes> parts_of(Bytes whole, std::size_t each) const {
    const auto start = [&](int rank) { return whole.size() / each * rank / size() * each; };
    std::vector<Bytes> parts;
    parts.reserve(size());
    for (int rank = 0; rank < size(); ++rank) {
      parts.push_back(whole.subspan(start(rank), start(rank + 1) - start(rank)));
    }
    return parts;
  }

  // In the order of the ranks, so that an element's sum does not depend on the part that it is in.
  void reduce_own_part(Channel channel, const Pattern& pattern, const std::vector<Bytes>& parts) {
    const Bytes own = parts[rank()];
    const Bytes incoming = room_in(memory_->incoming, own.size() * size());
    const auto from = [&](int other) { return incoming.subspan(own.size() * other, own.size()); };
    transfer(channel, [&](int other) { return Transfer{other, parts[other], from(other)}; });
    for (int other = 1; other < size(); ++other) {
      combine(rank() == 0 ? own : from(0), other == rank() ? own : from(other), pattern);
    }
    if (rank() != 0) std::ranges::copy(from(0), own.begin());
  }

  template <class TransferWith>
  void transfer(Channel channel, const TransferWith& transfer_with) {
    std::vector<Transfer> transfers;
    for (int other = 0; other < size(); ++other) {
      if (other != rank()) transfers.push_back(transfer_with(other));
    }
    std::vector<int> silent;
    try {
      silent = lent_.exchange(static_cast<int>(channel), transfers);
    } catch (const std::exception& error) {
      give_up(fmt::format("{} failed: {}", name(), error.what()));
    }
    if (silent.empty()) return;
    give_up(
        fmt::format("rank {} has no answer from rank {} within {}: it is dead, stuck or far behind",
                    rank(), fmt::join(silent, ", "), describe_limit(timeout_)));
  }

  [[noreturn]] void give_up(const std::string& why) {
    [[maybe_unused]] const Memory* const left_to_the_host = memory_.release();
    why_given_up_ = why;
    throw CommunicationError(why);
  }

  LentTransport lent_;
  std::chrono::milliseconds timeout_;
  std::unique_ptr<Memory> memory_ = std::make_unique<Memory>();  // Null once given up.
  std::string why_given_up_;
};

}  // namespace

std::unique_ptr<Transport> borrow_transport(const CommunicatorOptions& options) {
  const LentTransport& lent = *options.lent_transport;
  if (options.lent_mpi) throw InvalidArgument("lent_mpi and lent_transport are both set: lend one");
  if (!lent.exchange) throw InvalidArgument("lent_transport has no function `exchange`");
  if (lent.rank < 0 || lent.rank >= lent.size) {
    throw InvalidArgument(
        fmt::format("lent_transport cannot be rank {} of {}", lent.rank, lent.size));
  }
  return std::make_unique<PairwiseTransport>(options);
}

}  // namespace reprise::collective
