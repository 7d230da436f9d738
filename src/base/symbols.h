#pragma once

#include <dlfcn.h>
#include <fmt/format.h>

#include <string_view>

namespace reprise {

/// Finds functions in a library that was loaded at run time. A missing one throws `Failure`.
template <class Failure>
struct Symbols {
  std::string_view owner;  ///< As "CUPTI".
  void* library = nullptr;

  template <class Function>
  void look_up(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) throw Failure(fmt::format("{}'s library has no {}", owner, name));
  }
};

}  // namespace reprise
