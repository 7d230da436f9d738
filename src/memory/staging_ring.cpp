#include "memory/staging_ring.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/layout.h"
#include "memory/teardown.h"

namespace reprise::memory {
namespace {

// A cache line, so that the host does not write to one that the device is reading.
constexpr std::size_t kPieceAlignment = 64;

}  // namespace

StagingRing::StagingRing(std::unique_ptr<Lease> buffer) : buffer_(std::move(buffer)) {
  const std::span<std::byte> bytes = buffer_->bytes();
  const std::size_t lines = bytes.size() / kPieceAlignment;
  segments_.resize(std::clamp<std::size_t>(lines, 1, kMaxSegments));
  const std::size_t size = lines == 0 ? bytes.size() : lines / segments_.size() * kPieceAlignment;
  for (std::size_t index = 0; index < segments_.size(); ++index) {
    segments_[index].bytes = bytes.subspan(index * size, size);
    segments_[index].claims.reserve(2);
  }
  rest_ = segments_.back().bytes;
}

StagingRing::~StagingRing() {
  without_throwing("waiting for staged copies", [&] {
    close_segment();
    for (const Segment& segment : segments_) {
      for (const Claim& claim : segment.claims) claim.user->wait(claim.point);
    }
  });
}

std::span<std::byte> StagingRing::take(std::size_t wanted, Timeline& user) {
  // A copy that one segment can hold is not cut in two, as each piece costs the device a transfer.
  const bool fits_one_segment = wanted <= segments_.back().bytes.size();
  if (rest_.empty() || (fits_one_segment && wanted > rest_.size())) {
    close_segment();
    open_segment();
  }
  std::vector<Claim>& claims = segments_.back().claims;
  if (std::ranges::none_of(claims, [&](const Claim& claim) { return claim.user.get() == &user; })) {
    claims.push_back({.user = user.shared_from_this()});
  }
  const std::span<std::byte> piece = rest_.first(std::min(wanted, rest_.size()));
  rest_ = rest_.subspan(std::min(align_up(piece.size(), kPieceAlignment), rest_.size()));
  return piece;
}

void StagingRing::close_segment() {
  rest_ = {};
  for (Claim& claim : segments_.back().claims) claim.point = claim.user->mark();
}

void StagingRing::open_segment() {
  // Not simply the oldest: one slow stream must not stop the copies of the others.
  auto next = std::ranges::find_if(segments_, [](const Segment& segment) {
    return std::ranges::all_of(segment.claims,
                               [](const Claim& claim) { return claim.user->passed(claim.point); });
  });
  if (next == segments_.end()) {
    next = segments_.begin();
    for (const Claim& claim : next->claims) claim.user->wait(claim.point);
  }
  next->claims.clear();
  rest_ = next->bytes;
  std::rotate(next, std::next(next), segments_.end());
}

}  // namespace reprise::memory
