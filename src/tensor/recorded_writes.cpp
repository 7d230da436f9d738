#include "tensor/recorded_writes.h"

#include <utility>

namespace reprise::runtime {
namespace {

RecordedWrites*& current_writes() {
  thread_local RecordedWrites* writes = nullptr;  // NOLINT(*-non-const-global-variables)
  return writes;
}

}  // namespace

RecordedWrites::RecordedWrites() {
  current_writes() = this;
}

RecordedWrites::~RecordedWrites() {
  current_writes() = nullptr;
}

RecordedWrites* RecordedWrites::current() {
  return current_writes();
}

Overwrites RecordedWrites::writes_to(const std::shared_ptr<Storage>& storage) const {
  const auto found = writes_.find(storage);
  return found == writes_.end() ? Overwrites{} : found->second;
}

void RecordedWrites::set_writes_to(const std::shared_ptr<Storage>& storage, Overwrites writes) {
  writes_[storage] = std::move(writes);
}

const Written* RecordedWrites::written(const std::shared_ptr<ViewBase>& base) const {
  const auto found = written_.find(base);
  return found == written_.end() ? nullptr : &found->second;
}

void RecordedWrites::set_written(const std::shared_ptr<ViewBase>& base, Written written) {
  written_[base] = std::move(written);
}

}  // namespace reprise::runtime
