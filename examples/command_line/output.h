#pragma once

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace command_line {

/// Shows progress through a pipe too, and notices a full disk.
inline void flush_output() {
  if (std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

}  // namespace command_line
