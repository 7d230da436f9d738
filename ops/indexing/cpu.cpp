#include <algorithm>

#include "ops/indexing/indexing.h"
#include "ops/kernel/parallel.h"

namespace reprise::ops {
namespace {

/// Threads share out the columns in stripes of this many, so that they seldom share a cache line.
constexpr std::int64_t kStripe = 64;

template <class T>
void gather_runs(const Runs& runs, T outside, const Launch& launch) {
  const auto* const table = static_cast<const T*>(launch.inputs[0]);
  auto* const output = static_cast<T*>(launch.outputs[0]);
  parallel_for(runs.count(), runs.width, [&](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t run = begin; run < end; ++run) {
      const std::int64_t start = runs.start(launch.inputs[1], run);
      if (start == Runs::kOutside) {
        std::fill_n(output + run * runs.width, runs.width, outside);
      } else {
        std::copy_n(table + start, runs.width, output + run * runs.width);
      }
    }
  });
}

// Each element has one thread, which adds its terms in the order of their indices.
template <class T>
void add_runs(const Runs& runs, const Launch& launch) {
  const auto* const updates = static_cast<const T*>(launch.inputs[0]);
  auto* const output = static_cast<SumOf<T>*>(launch.outputs[0]);
  const auto add_stripes = [&](std::int64_t begin, std::int64_t end) noexcept {
    const std::int64_t last = std::min(end * kStripe, runs.width);
    for (std::int64_t run = 0; run < runs.count(); ++run) {
      const std::int64_t start = runs.start(launch.inputs[1], run);
      if (start == Runs::kOutside) continue;
      for (std::int64_t column = begin * kStripe; column < last; ++column) {
        output[start + column] += as_term(updates[run * runs.width + column]);
      }
    }
  };
  parallel_for(divide_up(runs.width, kStripe), runs.count() * kStripe, add_stripes);
}

}  // namespace

Kernel Gather::cpu(const Device& device, const Signature& signature) const {
  const Runs runs =
      Runs::of(signature.inputs[0], axis, signature.inputs[1], IndexGuard::of(device, site));
  return with_element_type(signature.inputs[0].dtype, [&]<class T>(T /*element*/) {
    return Kernel{.launch = [runs, missing = outside_as<T>()](const Launch& launch) {
      gather_runs(runs, missing, launch);
    }};
  });
}

Kernel ScatterAdd::cpu(const Device& device, const Signature& signature) const {
  const Runs runs =
      Runs::of(signature.outputs[0], axis, signature.inputs[1], IndexGuard::of(device, site));
  const std::size_t bytes = signature.outputs[0].extent_bytes();
  return with_update_type(signature.inputs[0].dtype, [&]<class T>(T /*update*/) {
    return Kernel{.launch = [runs, bytes](const Launch& launch) {
      begin(launch, bytes);
      add_runs<T>(runs, launch);
    }};
  });
}

}  // namespace reprise::ops
