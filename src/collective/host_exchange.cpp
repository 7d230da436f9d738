#include "collective/host_exchange.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "reprise/error.h"

namespace reprise::collective {

HostExchange::HostExchange(Transport& transport)
    : rank_(transport.rank()),
      size_(transport.size()),
      exchange_(
          [&transport](const Pattern& pattern, std::span<std::byte> bytes, std::size_t count) {
            if (count > Transport::kMostElements) {
              throw InvalidArgument(
                  fmt::format("a text of {} bytes is too long for {}", count, transport.name()));
            }
            const std::span<std::byte> buffer = transport.buffer(bytes.size());
            std::ranges::copy(bytes, buffer.begin());
            transport.exchange(Channel::meetings, pattern, count);
            std::ranges::copy(buffer, bytes.begin());
          }) {}

HostExchange::HostExchange(const Device& device, Carrier& carrier)
    : rank_(carrier.rank()),
      size_(carrier.size()),
      exchange_([device, &carrier](const Pattern& pattern, std::span<std::byte> bytes,
                                   std::size_t count) {
        if (count == 0) return;
        // The compute stream keeps it in one order with the collectives of steps.
        const Reservation memory = device.reserve(bytes.size());
        const std::size_t own_part = pattern.kind == Kind::all_gather ? carrier.rank() : 0;
        const std::array<void*, 1> from{memory.bytes().subspan(own_part * count).data()};
        const std::array to{memory.data()};
        backend::Stream& stream = *device.compute_stream().impl();
        const std::scoped_lock lock(stream.launch_mutex());
        const DeviceScope scope(device.id());
        device.copy(memory.bytes(), bytes);
        carrier.prepare(pattern, {count}).launch({.stream = stream, .inputs = from, .outputs = to});
        device.copy(bytes, memory.bytes());
      }) {}

std::vector<std::string> HostExchange::gather_texts(std::string_view text) const {
  std::vector<std::size_t> lengths(size_, text.size());
  gather(lengths);
  const std::size_t longest = std::ranges::max(lengths);
  std::string padded(longest * size_, '\0');
  padded.replace(longest * rank_, text.size(), text);
  exchange_({.kind = Kind::all_gather}, std::as_writable_bytes(std::span(padded)), longest);
  std::vector<std::string> texts;
  texts.reserve(lengths.size());
  for (const std::size_t length : lengths) {
    texts.emplace_back(padded, longest * texts.size(), length);
  }
  return texts;
}

std::string HostExchange::text_of(int root, std::string text) const {
  std::vector<std::size_t> lengths(size_, text.size());
  gather(lengths);
  text.resize(lengths[root]);
  exchange_({.kind = Kind::broadcast, .root = root}, std::as_writable_bytes(std::span(text)),
            text.size());
  return text;
}

}  // namespace reprise::collective
