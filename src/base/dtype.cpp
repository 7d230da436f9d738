#include "reprise/dtype.h"

#include <fmt/format.h>

#include "base/element.h"
#include "reprise/error.h"

namespace reprise {

std::size_t size_bytes(DType dtype) noexcept {
  switch (dtype) {
    case DType::uint8:
    case DType::boolean:
      return 1;
    case DType::bfloat16:
    case DType::float16:
      return 2;
    case DType::float32:
    case DType::int32:
      return 4;
    case DType::int64:
      return 8;
  }
  return 1;
}

std::string_view to_string(DType dtype) noexcept {
  switch (dtype) {
    case DType::float32:
      return "float32";
    case DType::bfloat16:
      return "bfloat16";
    case DType::float16:
      return "float16";
    case DType::boolean:
      return "boolean";
    case DType::int32:
      return "int32";
    case DType::int64:
      return "int64";
    case DType::uint8:
      return "uint8";
  }
  return "an unknown dtype";
}

void refuse_dtype(DType dtype) {
  throw InternalError(fmt::format("a kernel has no code for {}", to_string(dtype)));
}

}  // namespace reprise
