#pragma once

#include <sys/types.h>

#include <filesystem>
#include <ostream>
#include <string>
#include <vector>

#include "tests/support/scratch_folder.h"

namespace reprise::test {

struct Outcome {
  int status = 0;  ///< As a shell gives it: 128 and more for a signal.
  std::string out;
  std::string err;
};

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

struct ProcessOptions {
  /// "NAME=value" entries that replace those of this process.
  std::vector<std::string> environment;
  /// Takes standard output in place of `Outcome::out`.
  std::filesystem::path output;
};

/// A running program from the folder of this executable. Starting CUDA takes a second or more, so a
/// test starts all its programs before it waits for any.
class Process {
 public:
  Process(const std::string& program, std::vector<std::string> arguments,
          const ProcessOptions& options = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  Process(Process&&) = delete;
  Process& operator=(Process&&) = delete;

  /// Call it once.
  [[nodiscard]] Outcome finish();
  /// In place of `finish`: the standard output of a program that is expected to succeed.
  [[nodiscard]] std::string output();

 private:
  ScratchFolder folder_;
  pid_t id_ = 0;
};

/// What follows `prefix` on each line that starts with it.
[[nodiscard]] std::vector<double> numbers_after(const std::string& prefix,
                                                const std::string& output);

}  // namespace reprise::test
