#pragma once

#include <functional>
#include <string>

namespace reprise::test {

/// Runs `work` in a forked child, which then exits as a program does, and is ended if it hangs.
/// Returns all that it printed, with its failed expectations, and then how it ended unless that was
/// well: as "signal 9" or "status 1".
[[nodiscard]] std::string run_in_fork(const std::function<void()>& work);

/// For a death test: runs `work`, and exits with 0 if its expectations held. Those that did not go
/// to standard error, where GoogleTest would hide them.
[[noreturn]] void run_and_exit(const std::function<void()>& work);

}  // namespace reprise::test
