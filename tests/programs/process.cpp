#include "tests/programs/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <sstream>
#include <string_view>
#include <system_error>
#include <utility>

namespace reprise::test {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> environment_with(std::vector<std::string> entries) {
  // Programs that run side by side would otherwise spin on each other's cores.
  entries.emplace_back("OMP_WAIT_POLICY=passive");
  for (char* const* next = environ; *next != nullptr; ++next) {
    const std::string_view entry = *next;
    const auto has_same_name = [&](const std::string& other) {
      return other.starts_with(entry.substr(0, entry.find('=') + 1));
    };
    if (std::ranges::none_of(entries, has_same_name)) entries.emplace_back(entry);
  }
  return entries;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "status " << outcome.status << "\nstandard output:\n"
                << outcome.out << "standard error:\n"
                << outcome.err;
}

Process::Process(const std::string& program, std::vector<std::string> arguments,
                 const ProcessOptions& options) {
  const fs::path path = fs::canonical("/proc/self/exe").replace_filename(program);
  arguments.insert(arguments.begin(), path.string());
  std::vector<std::string> environment = environment_with(options.environment);
  const fs::path out = options.output.empty() ? folder_ / "out" : options.output;
  const fs::path err = folder_ / "err";
  write_file(folder_ / "out", "");
  write_file(err, "");

  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), O_WRONLY, 0);
  const int error =
      posix_spawn(&id_, path.c_str(), &actions, nullptr, null_terminated(arguments).data(),
                  null_terminated(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), path.string());
}

Process::~Process() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

Outcome Process::finish() {
  int status = 0;
  EXPECT_GT(waitpid(std::exchange(id_, 0), &status, 0), 0);
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          .out = read_file(folder_ / "out"),
          .err = read_file(folder_ / "err")};
}

std::string Process::output() {
  const Outcome outcome = finish();
  EXPECT_EQ(outcome.status, 0) << outcome;
  return outcome.out;
}

std::vector<double> numbers_after(const std::string& prefix, const std::string& output) {
  std::vector<double> numbers;
  std::istringstream stream(output);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(prefix)) numbers.push_back(std::stod(line.substr(prefix.size())));
  }
  return numbers;
}

}  // namespace reprise::test
