#include "device/requested_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/text.h"
#include "reprise/error.h"

namespace reprise {

Checks requested_checks(Checks given) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): Reprise sets no variable.
  const char* const variable = std::getenv("REPRISE_CHECKS");
  for (std::string_view rest = variable == nullptr ? "" : variable; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find_first_of(", "));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    if (word == "faults") {
      given.faults = true;
    } else if (word == "finite") {
      given.finite = true;
    } else if (word == "closures") {
      given.closures = true;
    } else if (!word.empty()) {
      throw InvalidArgument(fmt::format(
          "Device::open: REPRISE_CHECKS has {}, but the checks are faults, finite and closures",
          quote(word)));
    }
  }
  return given;
}

}  // namespace reprise
