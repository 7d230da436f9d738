#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collective/carrier.h"

namespace reprise::collective {

/// Small, blocking exchanges between the hosts of a job, which all ranks make in one order.
class HostExchange {
 public:
  /// For a process that is on its own.
  HostExchange() = default;
  /// `transport` outlives it.
  explicit HostExchange(Transport& transport);
  /// For a job without MPI, through the GPU. `carrier` outlives it.
  HostExchange(const Device& device, Carrier& carrier);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// Fills `all`, which has an entry for each rank, from the own entry of each.
  template <class T>
  void gather(std::vector<T>& all) const {
    exchange_({.kind = Kind::all_gather}, std::as_writable_bytes(std::span(all)), sizeof(T));
  }

  /// The `text` of each rank.
  [[nodiscard]] std::vector<std::string> gather_texts(std::string_view text) const;

  /// The `text` of rank `root`.
  [[nodiscard]] std::string text_of(int root, std::string text) const;

 private:
  int rank_ = 0;
  int size_ = 1;
  /// As `Transport::exchange`, on bytes.
  std::function<void(const Pattern&, std::span<std::byte>, std::size_t count)> exchange_ =
      [](const Pattern&, std::span<std::byte>, std::size_t) {};
};

}  // namespace reprise::collective
