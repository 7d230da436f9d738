#pragma once

#include <dlfcn.h>
#include <fmt/format.h>

#include <string>
#include <string_view>

namespace reprise {

/// Finds functions in a library that was loaded at run time. A missing one throws `Failure`.
template <class Failure>
struct Symbols {
  std::string_view owner;  ///< As "CUPTI".
  void* library = nullptr;

  /// Loads `file` for good, unless the process has a library of that name already.
  [[nodiscard]] static Symbols load(std::string_view owner, const std::string& file) {
    const Symbols loaded{.owner = owner, .library = dlopen(file.c_str(), RTLD_NOW)};
    if (!loaded.library) throw Failure(fmt::format("{} cannot be loaded ({})", owner, dlerror()));
    return loaded;
  }

  template <class Function>
  void look_up(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) throw Failure(fmt::format("{}'s library has no {}", owner, name));
  }
};

}  // namespace reprise
