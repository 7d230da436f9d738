#include "ops/optimizer/partition.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

#include "ops/kernel/index_map.h"

namespace reprise::ops {
namespace {

// Kernels can then load 16 bytes at once, in any floating dtype.
constexpr std::int64_t kAlignmentElements = 8;

std::int64_t padded_count(std::int64_t count) {
  return divide_up(count, kAlignmentElements) * kAlignmentElements;
}

std::vector<Partition::Bucket> fill_buckets(std::span<const Layout> parameters,
                                            const Partition::Options& options) {
  struct OpenBucket {
    Partition::Bucket bucket;
    std::int64_t elements = 0;
  };
  const std::size_t fewest = options.splits_parameters ? 1 : options.ranks;
  std::vector<Partition::Bucket> buckets;
  std::map<DType, OpenBucket> by_dtype;
  for (std::size_t i = parameters.size(); i-- > 0;) {
    if (parameters[i].element_count() == 0) continue;
    OpenBucket& open = by_dtype[parameters[i].dtype];
    open.bucket.parameters.push_back(i);
    open.elements += parameters[i].element_count();
    if (open.elements < options.bucket_elements || open.bucket.parameters.size() < fewest) continue;
    buckets.push_back(std::move(open.bucket));
    by_dtype.erase(parameters[i].dtype);
  }
  for (auto& [dtype, open] : by_dtype) buckets.push_back(std::move(open.bucket));
  return buckets;
}

}  // namespace

Partition::Partition(std::span<const Layout> parameters, const Options& options)
    : buckets_(fill_buckets(parameters, options)) {
  for (const Layout& layout : parameters) {
    places_.push_back({.range = {.count = layout.element_count()}});
  }
  std::vector<std::int64_t> loads(options.ranks);
  for (Bucket& bucket : buckets_) {
    if (options.splits_parameters) {
      lay_end_to_end(bucket, options.ranks);
    } else {
      give_to_owners(bucket, loads);
    }
    for (const std::size_t parameter : bucket.parameters) places_[parameter].width = bucket.width;
  }
}

ElementRange Partition::share_of(std::size_t parameter, int rank) const {
  const Place& place = places_[parameter];
  const auto start_of = [&](int row) {
    return std::clamp<std::int64_t>(row * place.width - place.range.first, 0, place.range.count);
  };
  return {.first = start_of(rank), .count = start_of(rank + 1) - start_of(rank)};
}

void Partition::lay_end_to_end(Bucket& bucket, int ranks) {
  std::int64_t end = 0;
  for (const std::size_t parameter : bucket.parameters) {
    ElementRange& range = places_[parameter].range;
    range.first = end;
    end += padded_count(range.count);
  }
  bucket.width = padded_count(divide_up(end, std::int64_t{ranks}));
}

// The largest parameter that is left goes to the shortest row.
void Partition::give_to_owners(Bucket& bucket, std::vector<std::int64_t>& loads) {
  std::ranges::sort(bucket.parameters, std::greater(), [&](std::size_t parameter) {
    return std::pair(places_[parameter].range.count, parameter);
  });
  std::vector<std::int64_t> lengths(loads.size());
  std::vector<std::int64_t> owners;
  for (const std::size_t parameter : bucket.parameters) {
    std::size_t owner = 0;
    for (std::size_t rank = 1; rank < loads.size(); ++rank) {
      if (std::tie(lengths[rank], loads[rank]) < std::tie(lengths[owner], loads[owner])) {
        owner = rank;
      }
    }
    ElementRange& range = places_[parameter].range;
    range.first = lengths[owner];
    lengths[owner] += padded_count(range.count);
    loads[owner] += range.count;
    owners.push_back(static_cast<std::int64_t>(owner));
  }
  bucket.width = std::ranges::max(lengths);
  for (std::size_t i = 0; i < owners.size(); ++i) {
    places_[bucket.parameters[i]].range.first += owners[i] * bucket.width;
  }
  std::ranges::sort(bucket.parameters, {},
                    [&](std::size_t parameter) { return places_[parameter].range.first; });
}

}  // namespace reprise::ops
