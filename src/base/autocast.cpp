#include "reprise/autocast.h"

#include <fmt/format.h>

#include "base/element.h"
#include "reprise/error.h"

namespace reprise {
namespace {

DType& policy() {
  thread_local DType dtype = DType::float32;
  return dtype;
}

}  // namespace

Autocast::Autocast(DType dtype) : outer_(policy()) {
  if (!is_floating(dtype)) {
    throw InvalidArgument(
        fmt::format("Autocast takes bfloat16, float16 or float32, not {}", to_string(dtype)));
  }
  policy() = dtype;
}

Autocast::~Autocast() {
  policy() = outer_;
}

std::optional<DType> Autocast::current() noexcept {
  return policy() == DType::float32 ? std::nullopt : std::optional(policy());
}

}  // namespace reprise
