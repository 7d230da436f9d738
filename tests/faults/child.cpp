#include "tests/faults/child.h"

#include <gtest/gtest-spi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iostream>

#include "tests/support/scratch_folder.h"

namespace reprise::test {

void run_and_exit(const std::function<void()>& work) {
  constexpr unsigned kPatienceSeconds = 60;
  alarm(kPatienceSeconds);
  testing::TestPartResultArray failures;
  try {
    const testing::ScopedFakeTestPartResultReporter reporter(&failures);
    work();
  } catch (const std::exception& error) {
    std::cerr << "it threw: " << error.what() << '\n';
  }
  for (int index = 0; index < failures.size(); ++index) {
    std::cerr << failures.GetTestPartResult(index) << '\n';
  }
#ifdef __SANITIZE_ADDRESS__
  // LeakSanitizer would report all that only the parent's other threads refer to.
  std::_Exit(failures.size());
#else
  std::exit(failures.size());  // NOLINT(concurrency-mt-unsafe): its effects are under test.
#endif
}

std::string run_in_fork(const std::function<void()>& work) {
  const ScratchFolder folder;
  const std::filesystem::path output = folder / "output";
  (void)std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    if (std::freopen(output.c_str(), "w", stderr) == nullptr) std::_Exit(EXIT_FAILURE);
    run_and_exit(work);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) return "it did not start";
  const std::string printed = read_file(output);
  if (WIFSIGNALED(status)) return printed + "signal " + std::to_string(WTERMSIG(status));
  return status == 0 ? printed : printed + "status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace reprise::test
