#pragma once

#include <sys/utsname.h>

#include <iterator>
#include <string>

namespace reprise {

/// The name of this machine.
[[nodiscard]] inline std::string host_name() {
  utsname names{};
  (void)uname(&names);
  return std::data(names.nodename);
}

}  // namespace reprise
