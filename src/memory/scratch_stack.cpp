#include "memory/scratch_stack.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/layout.h"
#include "base/log.h"
#include "base/text.h"
#include "reprise/error.h"

namespace reprise {

ScratchSize ScratchSize::fraction(double share) {
  if (share >= 0 && share <= 1) return {0, share};
  throw InvalidArgument(fmt::format("ScratchSize::fraction: {} is not between 0 and 1", share));
}

std::size_t ScratchSize::resolve(std::size_t total_bytes) const noexcept {
  if (share_ == 0) return bytes_;
  if (share_ == 1) return total_bytes;
  return static_cast<std::size_t>(share_ * static_cast<double>(total_bytes));
}

namespace memory {

class ScratchStack::FrameLease final : public Lease {
 public:
  explicit FrameLease(std::shared_ptr<ScratchStack> stack) : stack_(std::move(stack)) {}
  ~FrameLease() override {
    entry_.reset();
    if (!bytes().empty()) stack_->release(frame_);
  }
  FrameLease(const FrameLease&) = delete;
  FrameLease& operator=(const FrameLease&) = delete;
  FrameLease(FrameLease&&) = delete;
  FrameLease& operator=(FrameLease&&) = delete;

  void adopt(std::span<std::byte> bytes, std::size_t frame) noexcept {
    set_bytes(bytes);
    frame_ = frame;
  }

  void count_as(std::string_view tag) {
    entry_.emplace(stack_->heap_->ledger(), Space::temporary, tag, bytes().size());
  }

 private:
  std::shared_ptr<ScratchStack> stack_;
  std::size_t frame_ = 0;
  std::optional<Ledger::Entry> entry_;
};

ScratchStack::ScratchStack(std::shared_ptr<Heap> heap, std::size_t capacity_bytes)
    : heap_(std::move(heap)), capacity_bytes_(capacity_bytes) {}

std::unique_ptr<Lease> ScratchStack::reserve(const Request& request) {
  std::unique_ptr<FrameLease> lease = push(request);
  if (!lease) return overflow(request);
  lease->count_as(request.tag);
  return lease;
}

std::unique_ptr<Lease> ScratchStack::overflow(const Request& request) {
  auto lease =
      heap_->reserve({.bytes = request.bytes, .tag = tags::kOverflow, .user = request.user});
  const std::scoped_lock lock(mutex_);
  ++overflow_count_;
  return lease;
}

void ScratchStack::fill(MemoryReport& report) const {
  const std::scoped_lock lock(mutex_);
  report.scratch_bytes = capacity_bytes_;
  report.scratch_left_bytes = capacity_bytes_ - top();
  report.overflow_count = overflow_count_;
}

std::unique_ptr<ScratchStack::FrameLease> ScratchStack::push(const Request& request) {
  const std::scoped_lock lock(mutex_);
  const std::size_t start = top();
  if (request.bytes > capacity_bytes_ - start || !has_block(request)) return nullptr;
  auto lease = std::make_unique<FrameLease>(shared_from_this());
  frames_.push_back(
      {.end = std::min(align_up(start + request.bytes, kBlockAlignment), capacity_bytes_)});
  lease->adopt(block_->bytes().subspan(start, request.bytes), frames_.size() - 1);
  return lease;
}

void ScratchStack::release(std::size_t frame) noexcept {
  const std::scoped_lock lock(mutex_);
  frames_[frame].live = false;
  while (!frames_.empty() && !frames_.back().live) frames_.pop_back();
}

bool ScratchStack::has_block(const Request& request) {
  if (block_) return true;
  try {
    block_ =
        heap_->reserve({.bytes = capacity_bytes_, .tag = tags::kScratch, .user = request.user});
  } catch (const OutOfMemory&) {
    // The request itself may well fit. Trying again for each one would wait for the streams.
    VLOG(kLogAllocations) << "no room for a scratch stack of " << readable_bytes(capacity_bytes_);
    capacity_bytes_ = 0;
  }
  return block_ != nullptr;
}

}  // namespace memory
}  // namespace reprise
