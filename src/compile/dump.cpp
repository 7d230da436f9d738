#include "compile/dump.h"

#include <fmt/format.h>

#include <cstdlib>
#include <system_error>

#include "base/file.h"
#include "base/text.h"
#include "reprise/error.h"

namespace reprise::runtime {

Dump::Dump() {
  const char* const variable = std::getenv("REPRISE_DUMP");  // NOLINT(concurrency-mt-unsafe)
  const std::filesystem::path root = variable == nullptr ? "" : variable;
  if (root.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(root, error);
  // Making the folder claims its number, also against other processes.
  for (int number = 1; !error; ++number) {
    folder_ = root / fmt::format("step-{}", number);
    if (std::filesystem::create_directory(folder_, error)) return;
  }
  throw FileError(fmt::format("$REPRISE_DUMP names {}, where no folder can be made: {}",
                              quote(root.string()), error.message()));
}

void Dump::add(std::string_view name, const std::string& listing) {
  replace_file(folder_ / fmt::format("{:02}-{}.txt", count_++, name), listing);
}

}  // namespace reprise::runtime
