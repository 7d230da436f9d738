#include "tests/runtime/counted_new.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace {

struct Requests {
  std::size_t count = 0;
  std::size_t bytes = 0;
};

Requests& requests() {
  thread_local Requests of_this_thread;
  return of_this_thread;
}

}  // namespace

std::size_t reprise::test::new_count() {
  return requests().count;
}

std::size_t reprise::test::new_bytes() {
  return requests().bytes;
}

// The standard library's array forms call these.

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++requests().count;
  requests().bytes += bytes;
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
