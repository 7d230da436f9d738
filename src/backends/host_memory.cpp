#include "backends/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>
#include <utility>

#include "memory/poison.h"

namespace reprise::cpu {
namespace {

std::size_t pages_as_bytes(int which) {
  return static_cast<std::size_t>(sysconf(which)) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::size_t available_bytes() {
  std::ifstream lines("/proc/meminfo");
  std::string key;
  std::size_t kibibytes = 0;
  while (lines >> key >> kibibytes) {
    if (key == "MemAvailable:") return kibibytes * 1024;
    lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return pages_as_bytes(_SC_AVPHYS_PAGES);
}

// Unlike malloc, this gives a released chunk back to the system at once.
class PageAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes) override {
    // A kernel that overcommits would agree, and kill the process when the pages are touched.
    if (bytes > pages_as_bytes(_SC_PHYS_PAGES)) return nullptr;
    void* const pages =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return nullptr;
    memory::poison({static_cast<std::byte*>(pages), bytes});
    return pages;
  }

  void deallocate(void* pointer, std::size_t bytes) noexcept override {
    memory::unpoison({static_cast<std::byte*>(pointer), bytes});
    munmap(pointer, bytes);
  }
};

// Addresses with no memory behind them.
class AddressAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes) override {
    void* const pages =
        mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? nullptr : pages;
  }

  void deallocate(void* pointer, std::size_t bytes) noexcept override { munmap(pointer, bytes); }
};

}  // namespace

void prefer_huge_pages(std::span<std::byte> memory) noexcept {
  if (memory.size() < kLeastBytesForHugePages) return;
  // Only whole huge pages within it, since its neighbours may be the host's.
  constexpr std::size_t kHugePage = kLeastBytesForHugePages / 2;
  void* first = memory.data();
  std::size_t bytes = memory.size();
  std::align(kHugePage, kHugePage, first, bytes);
  // A refusal only leaves the pages as they were.
  (void)madvise(first, bytes - bytes % kHugePage, MADV_HUGEPAGE);
}

std::shared_ptr<Allocator> address_allocator() {
  return std::make_shared<AddressAllocator>();
}

memory::Capacity host_capacity() {
  const std::size_t total = pages_as_bytes(_SC_PHYS_PAGES);
  return {.free_bytes = std::min(available_bytes(), total), .total_bytes = total};
}

memory::Sources memory_sources(std::shared_ptr<Allocator> lent) {
  const memory::Source pages{
      .allocator = std::make_shared<PageAllocator>(), .capacity = host_capacity, .poisoned = true};
  memory::Sources sources{.device = pages, .unified = pages, .pinned = pages};
  if (lent) sources.device = {.allocator = std::move(lent), .capacity = host_capacity};
  return sources;
}

}  // namespace reprise::cpu
