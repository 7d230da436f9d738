#include "c_api/text.h"

#include <cstring>

#include "reprise/c_api.h"

char* reprise::c_api::new_text(const std::string& text) {
  auto* const copy = new char[text.size() + 1];
  std::memcpy(copy, text.c_str(), text.size() + 1);
  return copy;
}

// NOLINTNEXTLINE(readability-non-const-parameter): it is freed.
void reprise_text_release(char* text) {
  delete[] text;
}
