#include "tensor/validity.h"

#include <fmt/format.h>

#include <exception>
#include <new>

#include "tensor/storage.h"

namespace reprise::runtime {
namespace {

Elements elements_of(const Tensor& tensor) {
  return {.first = TensorAccess::address(tensor), .layout = tensor.layout()};
}

std::string describe_failure(std::string_view work) {
  try {
    throw;
  } catch (const std::exception& error) {
    return fmt::format("{} failed part way: {}", work, error.what());
  } catch (...) {
    return fmt::format("{} failed part way", work);
  }
}

}  // namespace

Failure::Failure(std::string_view work) noexcept {
  // With no exception of C++'s, the thread is being cancelled, and that must not be caught.
  if (!std::current_exception()) return;
  try {
    why_ = std::make_shared<const std::string>(describe_failure(work));
  } catch (const std::bad_alloc&) {
    why_ = nullptr;
  }
}

void Failure::invalidate(const Tensor& written) const {
  invalidate(*TensorAccess::storage(written), elements_of(written));
}

void Failure::invalidate(Storage& storage, const Elements& written) const {
  storage.invalidate(written, why_);
}

void check_valid(const Tensor& tensor) {
  const Storage& storage = *TensorAccess::storage(tensor);
  if (storage.has_invalid_bytes() && storage.invalid_bytes().overlaps(elements_of(tensor))) {
    storage.refuse_invalid();
  }
}

void revalidate(const Tensor& tensor) {
  Storage& storage = *TensorAccess::storage(tensor);
  if (storage.has_invalid_bytes()) storage.revalidate(elements_of(tensor));
}

}  // namespace reprise::runtime
