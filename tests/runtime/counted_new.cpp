#include "tests/runtime/counted_new.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace {

std::size_t& count() {
  thread_local std::size_t calls = 0;
  return calls;
}

}  // namespace

std::size_t reprise::test::new_count() {
  return count();
}

// The standard library's array forms call these.

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++count();
  return std::malloc(std::max<std::size_t>(bytes, 1));
}

void* operator new(std::size_t bytes) {
  void* const block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept {
  std::free(block);
}

void operator delete(void* block, const std::nothrow_t& /*tag*/) noexcept {
  std::free(block);
}
