#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "reprise/memory.h"

namespace reprise::memory {

/// Live and peak figures by space and tag. Any thread may call any member.
class Ledger {
 public:
  /// Counts as live until it is destroyed, which is before its ledger.
  class Entry {
   public:
    Entry(Ledger& ledger, Space space, std::string_view tag, std::size_t bytes);
    ~Entry();
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    Entry(Entry&&) = delete;
    Entry& operator=(Entry&&) = delete;

   private:
    Ledger* ledger_;
    TagUsage* row_ = nullptr;
    std::size_t bytes_;
  };

  /// Sets the tags, sorted by space and name, and the count of allocations.
  void fill(MemoryReport& report) const;

 private:
  mutable std::mutex mutex_;
  std::map<Space, std::map<std::string, TagUsage, std::less<>>> rows_;
};

}  // namespace reprise::memory
