#include "memory/ledger.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"

namespace reprise::memory {

Ledger::Entry::Entry(Ledger& ledger, Space space, std::string_view tag, std::size_t bytes)
    : ledger_(&ledger), bytes_(bytes) {
  VLOG(kLogAllocations) << "reserved " << readable_bytes(bytes) << " of " << to_string(space)
                        << " memory for " << quote(tag);
  const std::scoped_lock lock(ledger.mutex_);
  auto& rows = ledger.rows_[space];
  auto row = rows.find(tag);
  if (row == rows.end()) {
    row = rows.emplace(tag, TagUsage{.tag = std::string(tag), .space = space}).first;
  }
  row_ = &row->second;
  row_->live_bytes += bytes;
  row_->peak_bytes = std::max(row_->peak_bytes, row_->live_bytes);
  ++row_->live_count;
  ++row_->total_count;
}

Ledger::Entry::~Entry() {
  VLOG(kLogAllocations) << "released " << readable_bytes(bytes_) << " of " << to_string(row_->space)
                        << " memory for " << quote(row_->tag);
  const std::scoped_lock lock(ledger_->mutex_);
  row_->live_bytes -= bytes_;
  --row_->live_count;
}

void Ledger::fill(MemoryReport& report) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [space, rows] : rows_) {
    for (const auto& [tag, row] : rows) {
      report.tags.push_back(row);
      report.allocation_count += row.total_count;
    }
  }
}

}  // namespace reprise::memory
