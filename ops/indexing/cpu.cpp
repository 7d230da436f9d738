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

// Each element has one thread, which applies its updates in the order of their indices.
template <class Element, class Update>
void update_runs(const Runs& runs, const Launch& launch, const auto& apply) {
  const auto* const updates = static_cast<const Update*>(launch.inputs[0]);
  auto* const output = static_cast<Element*>(launch.outputs[0]);
  const auto update_stripes = [&](std::int64_t begin, std::int64_t end) noexcept {
    const std::int64_t last = std::min(end * kStripe, runs.width);
    for (std::int64_t run = 0; run < runs.count(); ++run) {
      const std::int64_t start = runs.start(launch.inputs[1], run);
      if (start == Runs::kOutside) continue;
      const Update* const values = updates + runs.values.offset(run);
      for (std::int64_t column = begin * kStripe; column < last; ++column) {
        apply(output[start + column], values[column]);
      }
    }
  };
  parallel_for(divide_up(runs.width, kStripe), runs.count() * kStripe, update_stripes);
}

}  // namespace

Kernel Gather::cpu(const Device& device, const Signature& signature) const {
  const Runs all = runs(device, signature);
  return with_element_type(signature.inputs[0].dtype, [&]<class T>(T /*element*/) {
    return Kernel{.launch = [all, missing = outside_as<T>()](const Launch& launch) {
      gather_runs(all, missing, launch);
    }};
  });
}

Kernel ScatterAdd::cpu(const Device& device, const Signature& signature) const {
  const Runs all = runs(device, signature);
  const std::size_t bytes = signature.outputs[0].extent_bytes();
  return with_update_type(signature.inputs[0].dtype, [&]<class T>(T /*update*/) {
    return Kernel{.launch = [all, bytes](const Launch& launch) {
      begin(launch, bytes);
      update_runs<SumOf<T>, T>(all, launch, [](SumOf<T>& sum, T term) { sum += as_term(term); });
    }};
  });
}

Kernel Scatter::cpu(const Device& device, const Signature& signature) const {
  const Runs all = runs(device, signature);
  const std::size_t bytes = signature.outputs[0].extent_bytes();
  return with_element_type(signature.inputs[0].dtype, [&]<class T>(T /*update*/) {
    return Kernel{.launch = [all, bytes](const Launch& launch) {
      begin(launch, bytes);
      update_runs<T, T>(all, launch, [](T& element, T update) { element = update; });
    }};
  });
}

}  // namespace reprise::ops
