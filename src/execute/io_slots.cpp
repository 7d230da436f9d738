#include "execute/io_slots.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "reprise/error.h"
#include "tensor/gradient_note.h"
#include "tensor/sole_owner.h"

namespace reprise::runtime {
namespace {

// Enough for `loss = step(...)`, which holds the last result while the next is made.
constexpr std::size_t kSpareResults = 2;

std::byte* end_of(std::span<std::byte> memory) {
  return memory.data() + memory.size();
}

constexpr std::string_view kOneIsWritten = "the step writes one of them";
constexpr std::string_view kBothAreTracked = "a gradient for one would miss the uses of the other";

[[noreturn]] void reject_overlap(const Label& first, const std::string& second,
                                 std::string_view why) {
  throw InvalidArgument(
      fmt::format("{} overlaps {}, and {}; it was planned for separate memory, so pass a copy or "
                  "use one tensor "
                  "for both",
                  describe("the memory of", first), second, why));
}

}  // namespace

IoSlots::IoSlots(Device device, const PreparedStep& step)
    : device_(std::move(device)), step_(step) {
  for (auto spec = step.specs.begin(); const IoSlot& slot : step.boundary.inputs) {
    links_.push_back({.slot = &slot,
                      .written = step.written[slot.buffer],
                      .is_leaf = (spec++)->tracking == InputSpec::Tracking::leaf});
  }
  for (const IoSlot& slot : step.boundary.outputs) {
    links_.push_back({.slot = &slot, .written = true});
  }
}

void IoSlots::connect(std::span<const Tensor> inputs, std::span<const Tensor> destinations) {
  for (Link& link : links_) link.staged_now = link.staged_always;
  auto link = links_.begin();
  for (const Tensor& input : inputs) (link++)->tensor = input;
  for (const Tensor& destination : destinations) connect_destination(*link++, destination);
  for (const Link& given : std::span(links_.begin(), link)) {
    if (given.written) TensorAccess::storage(given.tensor)->check_writable();
  }
  check_no_aliasing();
}

void IoSlots::provide_outputs() {
  for (Link& link : links_) {
    if (!link.tensor.defined()) connect_result(link);
  }
}

std::byte* IoSlots::address(std::size_t index) const {
  const Link& link = links_[index];
  return link.staged_now ? link.staging.bytes().data() + link.slot->misalignment
                         : TensorAccess::address(link.tensor);
}

void IoSlots::stage(std::size_t index) {
  stage_now(links_[index]);
  links_[index].staged_always = true;
}

void IoSlots::copy_in(backend::Stream& stream) {
  for (const Link& link : links_) {
    if (!link.written) continue;
    Overwrites writes = link.slot->writes;
    writes.replace_all = writes.replace_all && fills_storage(link.tensor);
    note_replay(*TensorAccess::storage(link.tensor), writes);
    if (writes.replace_all) set_note(link.tensor, link.slot->note);
  }
  for (std::size_t index = 0; index < step_.boundary.inputs.size(); ++index) {
    if (!links_[index].staged_now) continue;
    const std::span<std::byte> memory = TensorAccess::extent(links_[index].tensor);
    stream.copy(address(index), memory.data(), memory.size());
  }
}

void IoSlots::copy_out(backend::Stream& stream, std::vector<Tensor>& results) {
  for (std::size_t index = 0; index < links_.size(); ++index) {
    const Link& link = links_[index];
    if (!link.written || !link.staged_now) continue;
    const std::span<std::byte> memory = TensorAccess::extent(link.tensor);
    stream.copy(memory.data(), address(index), memory.size());
  }
  for (const Link& link : std::span(links_).subspan(step_.boundary.inputs.size())) {
    results.push_back(link.tensor);
  }
}

void IoSlots::disconnect() noexcept {
  for (Link& link : links_) link.tensor = {};
}

void IoSlots::connect_result(Link& link) {
  const IoSlot& slot = *link.slot;
  for (const Tensor& spare : link.spares) {
    // The history of a write to it holds its storage.
    const std::shared_ptr<ViewBase>& base = TensorAccess::base(spare);
    if (is_sole_owner(base)) base->written.reset();
    if (!is_sole_owner(TensorAccess::storage(spare))) continue;
    TensorAccess::storage(spare)->recycle();
    link.tensor = spare;
    return;
  }
  link.tensor = as_base(TensorAccess::make(
      std::make_shared<Storage>(
          device_, slot.label,
          device_.reserve(slot.layout.extent_bytes(), {.tag = tags::kActivations})),
      slot.layout));
  if (link.spares.size() < kSpareResults) {
    link.spares.push_back(link.tensor);
  } else {
    stage_now(link);  // The caller collects results, so this address will not come again.
  }
}

void IoSlots::connect_destination(Link& link, const Tensor& destination) {
  const Layout& layout = link.slot->layout;
  const Layout& given = destination.layout();
  const bool both_dense = layout.is_dense() && given.is_dense();
  if (given.dtype != layout.dtype || given.shape != layout.shape ||
      (!both_dense && given.strides != layout.strides)) {
    throw InvalidArgument(fmt::format("{} is {}, so it cannot go into {}",
                                      describe("result", link.slot->label), to_string(layout),
                                      to_string(given)));
  }
  if (layout.extent_bytes() >
      static_cast<std::size_t>(layout.element_count()) * size_bytes(layout.dtype)) {
    throw InvalidArgument(fmt::format(
        "{} is {}, whose gaps would be overwritten too: return a dense copy of it from the body",
        describe("result", link.slot->label), to_string(layout)));
  }
  link.tensor = destination;
  if (misalignment_of(TensorAccess::address(destination)) != 0) stage_now(link);
}

void IoSlots::stage_now(Link& link) {
  const std::size_t bytes = link.slot->layout.extent_bytes() + link.slot->misalignment;
  if (link.staging.size_bytes() < bytes) {
    link.staging = device_.reserve(bytes, {.tag = tags::kActivations});
  }
  link.staged_now = true;
}

// The plan orders only what it knew to be the same memory.
void IoSlots::check_no_aliasing() {
  ranges_.clear();
  for (const Link& link : links_) {
    if (!link.tensor.defined()) continue;
    const std::span<std::byte> memory = TensorAccess::extent(link.tensor);
    if (!memory.empty()) ranges_.push_back({.memory = memory, .link = &link});
  }
  std::ranges::sort(ranges_, {}, [](const Range& range) { return range.memory.data(); });

  // Of the ranges so far, those that reach furthest: of all, of the written and of the tracked.
  const Range* any = nullptr;
  const Range* written = nullptr;
  const Range* leaf = nullptr;
  for (const Range& range : ranges_) {
    const auto check_clear_of = [&](const Range* rival, std::string_view why) {
      if (rival == nullptr || range.memory.data() >= end_of(rival->memory)) return;
      reject_overlap(range.link->slot->label, describe("that of", rival->link->slot->label), why);
    };
    const auto extend = [&](const Range*& reach) {
      if (reach == nullptr || end_of(range.memory) > end_of(reach->memory)) reach = &range;
    };
    check_clear_of(range.link->written ? any : written, kOneIsWritten);
    if (range.link->is_leaf) check_clear_of(leaf, kBothAreTracked);
    extend(any);
    if (range.link->written) extend(written);
    if (range.link->is_leaf) extend(leaf);
    check_clear_of_fixed_buffers(range);
  }
}

void IoSlots::check_clear_of_fixed_buffers(const Range& range) const {
  const std::vector<FixedBuffer>& fixed = step_.boundary.fixed;
  const auto is_leaf = [](const auto& storage) { return storage->role() == Storage::Role::leaf; };
  auto buffer = std::ranges::upper_bound(fixed, range.memory.data(), {},
                                         [](const FixedBuffer& f) { return end_of(f.memory); });
  for (; buffer != fixed.end() && buffer->memory.data() < end_of(range.memory); ++buffer) {
    const bool written = range.link->written || step_.written[buffer->buffer];
    if (written || (range.link->is_leaf && std::ranges::any_of(buffer->storages, is_leaf))) {
      reject_overlap(
          range.link->slot->label,
          describe("tensor", buffer->storages.front()->label()) + ", which the body uses directly",
          written ? kOneIsWritten : kBothAreTracked);
    }
  }
}

}  // namespace reprise::runtime
