#include <utility>

#include "memory/lease.h"
#include "reprise/memory.h"

namespace reprise {

Reservation::Reservation() noexcept = default;
Reservation::Reservation(std::unique_ptr<memory::Lease> impl) noexcept : impl_(std::move(impl)) {}
Reservation::~Reservation() = default;
Reservation::Reservation(Reservation&&) noexcept = default;
Reservation& Reservation::operator=(Reservation&&) noexcept = default;

void* Reservation::data() const noexcept {
  return bytes().data();
}

std::size_t Reservation::size_bytes() const noexcept {
  return bytes().size();
}

std::span<std::byte> Reservation::bytes() const noexcept {
  return impl_ ? impl_->bytes() : std::span<std::byte>();
}

void Reservation::release() noexcept {
  impl_.reset();
}

}  // namespace reprise
