#include "graph/plan/lifetimes.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/layout.h"
#include "base/text.h"
#include "reprise/error.h"

namespace reprise::graph {
namespace {

// A use this many nodes back has most likely finished, and holding more only fragments the arena.
constexpr NodeId kLongestHold = 64;

// For each lifetime, the node until which holding it can spare a wait.
std::vector<NodeId> useful_ends(std::span<const Lifetime> lifetimes, const Accesses& accesses,
                                std::span<const NodeId> last_concurrent) {
  std::vector<NodeId> by_buffer;
  for (NodeId node = 0; node < last_concurrent.size(); ++node) {
    for (const Access& access : accesses.of(node)) {
      if (access.buffer >= by_buffer.size()) by_buffer.resize(access.buffer + 1);
      by_buffer[access.buffer] = std::max(by_buffer[access.buffer], last_concurrent[node]);
    }
  }
  std::vector<NodeId> ends;
  ends.reserve(lifetimes.size());
  for (const Lifetime& lifetime : lifetimes) {
    ends.push_back(std::min(by_buffer[lifetime.buffer], lifetime.last + kLongestHold));
  }
  return ends;
}

}  // namespace

std::vector<Lifetime> find_lifetimes(const Graph& graph, const Accesses& accesses) {
  std::vector<Lifetime> lifetimes;
  std::vector<std::optional<std::size_t>> indices(graph.buffers.size());
  std::size_t total_bytes = 0;
  for (NodeId node = 0; node < graph.nodes.size(); ++node) {
    for (const Access& access : accesses.of(node)) {
      const Buffer& buffer = graph.buffers[access.buffer];
      if (buffer.residence != Residence::temporary) continue;
      std::optional<std::size_t>& index = indices[access.buffer];
      if (!index) {
        const std::size_t bytes =
            align_up(std::min(buffer.bytes, kSizeLimitBytes), kBlockAlignment);
        total_bytes += bytes;
        if (total_bytes >= kSizeLimitBytes) {
          throw InvalidArgument(fmt::format("with {}, the step's temporaries reach {}",
                                            quote(buffer.name), readable_bytes(kSizeLimitBytes)));
        }
        index = lifetimes.size();
        lifetimes.push_back({.buffer = access.buffer, .first = node, .bytes = bytes});
      }
      lifetimes[*index].last = node;
    }
  }
  return lifetimes;
}

std::size_t peak_bytes(std::span<const Lifetime> lifetimes) {
  if (lifetimes.empty()) return 0;
  // First the change at each node. A decrease wraps around, and the sum wraps back.
  std::vector<std::size_t> held(std::ranges::max(lifetimes, {}, &Lifetime::last).last + 2);
  for (const Lifetime& lifetime : lifetimes) {
    held[lifetime.first] += lifetime.bytes;
    held[lifetime.last + 1] -= lifetime.bytes;
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  return std::ranges::max(held);
}

std::vector<Lifetime> prolong(std::vector<Lifetime> lifetimes, const Accesses& accesses,
                              std::span<const NodeId> last_concurrent, std::size_t budget_bytes) {
  std::vector<NodeId> ends = useful_ends(lifetimes, accesses, last_concurrent);
  std::vector<std::size_t> released_after(last_concurrent.size());
  std::vector<std::size_t> by_last_use(lifetimes.size());
  std::iota(by_last_use.begin(), by_last_use.end(), 0);
  std::ranges::sort(by_last_use, {},
                    [&](std::size_t i) { return std::pair(lifetimes[i].last, i); });

  std::size_t held_bytes = 0;
  std::size_t born = 0;
  auto oldest = by_last_use.begin();
  for (NodeId node = 0; node < last_concurrent.size(); ++node) {
    for (; born < lifetimes.size() && lifetimes[born].first == node; ++born) {
      held_bytes += lifetimes[born].bytes;
      released_after[ends[born]] += lifetimes[born].bytes;
    }
    for (; held_bytes > budget_bytes && lifetimes[*oldest].last < node; ++oldest) {
      if (ends[*oldest] < node) continue;
      held_bytes -= lifetimes[*oldest].bytes;
      released_after[ends[*oldest]] -= lifetimes[*oldest].bytes;
      ends[*oldest] = node - 1;
    }
    held_bytes -= released_after[node];
  }
  for (std::size_t i = 0; i < lifetimes.size(); ++i) lifetimes[i].last = ends[i];
  return lifetimes;
}

}  // namespace reprise::graph
