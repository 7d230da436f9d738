#include "ops/index_check/index_guard.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "device/device_state.h"
#include "device/error_flag.h"

namespace reprise::ops {

IndexSite index_site(std::string_view kind, const Label& label, std::string_view noun) {
  IndexSite site{};
  const std::size_t room = site.size() - 1;
  std::string text = fmt::format("{}: {}", describe(kind, label), noun);
  for (std::size_t kept = std::min(label.name.size(), room); text.size() > room && kept > 0;) {
    kept = kept * 3 / 4;
    const Label shorter{.name = "..." + label.name.substr(label.name.size() - kept),
                        .where = label.where};
    text = fmt::format("{}: {}", describe(kind, shorter), noun);
  }
  text.copy(site.data(), room);
  return site;
}

IndexGuard IndexGuard::of(const Device& device, const IndexSite& site) {
  ErrorFlag& error_flag = device.impl().error_flag();
  return {.fault = &error_flag.index_fault(device),
          .flag = error_flag.index_fault_flag(device),
          .site = site};
}

}  // namespace reprise::ops
