#include "execute/carried_casts.h"

namespace reprise::runtime {

void CarriedCasts::before_step(backend::Stream& stream) {
  bool is_stale = false;
  versions_.clear();
  for (const auto& [buffer, copy, weight] : step_->carried) {
    const std::size_t bytes = step_->plan->graph.buffers[buffer].bytes;
    if (copy->memory.size_bytes() < bytes) {
      copy->memory = device_->reserve(bytes, {.tag = tags::kActivations});
    }
    versions_.push_back(weight->version());
    is_stale |= copy->version != versions_.back() || weight->sharing() != Storage::Sharing::none;
  }
  if (!is_stale) return;
  if (!casts_) casts_.emplace(*step_->casts, Addresses{}, *device_, nullptr);
  casts_->launch(stream, nullptr);
}

void CarriedCasts::after_step() {
  // A step counts as one write, so that of another thread meanwhile is not taken for its own.
  // One that fails has counted its write too, and so leaves the copies stale.
  for (auto version = versions_.begin(); const CarriedBuffer& own : step_->carried) {
    own.copy->version = *version++ + 1;
  }
}

}  // namespace reprise::runtime
