#pragma once

#include <string>

namespace reprise::c_api {

/// A copy for `reprise_text_release`.
[[nodiscard]] char* new_text(const std::string& text);

}  // namespace reprise::c_api
