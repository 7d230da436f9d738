#include "tests/faults/injection.h"

#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <new>
#include <span>
#include <string_view>

namespace reprise::test {
namespace {

constexpr std::size_t kNever = std::numeric_limits<std::size_t>::max();

struct State {
  std::atomic<bool> armed = false;
  Fault fault;
  std::size_t number = 0;
  std::atomic<std::size_t> count = 0;
  std::atomic<std::size_t> struck_at = kNever;
  std::atomic<std::ptrdiff_t> host_blocks = 0;
  std::atomic<std::ptrdiff_t> handles = 0;
};

State& state() {
  static constinit State the_state;
  return the_state;
}

bool is_foreign(std::string_view path) {
  constexpr std::array<std::string_view, 4> kNames{"libdnnl", "libcu", "libnv", "libglog"};
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return std::ranges::any_of(kNames, [&](std::string_view own) { return name.starts_with(own); });
}

bool holds(const dl_phdr_info& library, const void* address) {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - library.dlpi_addr;
  return std::ranges::any_of(
      std::span(library.dlpi_phdr, library.dlpi_phnum), [&](const auto& part) {
        return part.p_type == PT_LOAD && offset - part.p_vaddr < part.p_memsz;
      });
}

bool is_within_foreign_library() {
  std::array<void*, 256> stack{};
  std::span<void*> callers(stack.data(), backtrace(stack.data(), stack.size()));
  const auto has_caller = [](dl_phdr_info* library, std::size_t, void* data) {
    const auto is_its = [&](const void* caller) { return holds(*library, caller); };
    return static_cast<int>(is_foreign(library->dlpi_name) &&
                            std::ranges::any_of(*static_cast<std::span<void*>*>(data), is_its));
  };
  return dl_iterate_phdr(has_caller, &callers) != 0;
}

}  // namespace

void arm(Fault fault, std::size_t number) {
  state().fault = fault;
  state().number = number;
  state().count = 0;
  state().struck_at = kNever;
  state().armed = true;
}

void disarm() {
  state().armed = false;
}

std::optional<std::size_t> struck_at() {
  const std::size_t number = state().struck_at;
  return number == kNever ? std::nullopt : std::optional(number);
}

std::size_t operation_count() {
  return state().count;
}

bool must_fail(Operation operation) {
  State& now = state();
  if (!now.armed || operation != now.fault.operation) return false;
  const std::size_t number = now.count++;
  if (number < now.number) return false;
  if (struck_at() && now.fault.effect != Effect::keep_failing) return false;
  if (operation == Operation::host_allocation && is_within_foreign_library()) return false;
  if (now.fault.effect == Effect::kill) (void)std::raise(SIGKILL);
  std::size_t none = kNever;
  return now.struck_at.compare_exchange_strong(none, number) ||
         now.fault.effect == Effect::keep_failing;
}

void count_handles(int change) {
  state().handles += change;
}

Holdings Holdings::now() {
  const auto open_files = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  return {.host_blocks = state().host_blocks, .handles = state().handles, .open_files = open_files};
}

}  // namespace reprise::test

// The standard library's array forms call these.

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  if (reprise::test::must_fail(reprise::test::Operation::host_allocation)) return nullptr;
  ++reprise::test::state().host_blocks;
  return std::malloc(std::max<std::size_t>(bytes, 1));
}

void* operator new(std::size_t bytes) {
  void* const block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  if (block != nullptr) --reprise::test::state().host_blocks;
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept {
  operator delete(block);
}

void operator delete(void* block, const std::nothrow_t& /*tag*/) noexcept {
  operator delete(block);
}
