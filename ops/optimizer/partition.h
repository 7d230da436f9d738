#pragma once

// Which elements of the parameters each rank updates, when an optimizer's state is sharded.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "reprise/shape.h"

namespace reprise::ops {

/// Elements of a tensor, in row-major order.
struct ElementRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Lays the parameters out in buckets of [ranks, width]. A rank's share is what lies in its row.
class Partition {
 public:
  struct Options {
    int ranks = 1;
    /// A bucket that has this many elements, and can give each rank some, is full.
    std::int64_t bucket_elements = 0;
    /// Whether a parameter may span rows. Otherwise each has one owner.
    bool splits_parameters = true;
  };

  struct Bucket {
    /// They have one dtype, and their offsets rise.
    std::vector<std::size_t> parameters;
    std::int64_t width = 0;
  };

  Partition(std::span<const Layout> parameters, const Options& options);

  /// The last parameters come first, as their gradients usually do. An empty one is in no bucket.
  [[nodiscard]] const std::vector<Bucket>& buckets() const { return buckets_; }

  /// Where a parameter lies among all elements of its bucket.
  [[nodiscard]] ElementRange place_of(std::size_t parameter) const {
    return places_[parameter].range;
  }

  /// The elements of a parameter that `rank` has.
  [[nodiscard]] ElementRange share_of(std::size_t parameter, int rank) const;

 private:
  struct Place {
    ElementRange range;
    std::int64_t width = 0;
  };

  void lay_end_to_end(Bucket& bucket, int ranks);
  /// `loads` has the elements that each rank owns so far.
  void give_to_owners(Bucket& bucket, std::vector<std::int64_t>& loads);

  std::vector<Place> places_;
  std::vector<Bucket> buckets_;
};

}  // namespace reprise::ops
