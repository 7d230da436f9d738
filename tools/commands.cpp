#include "tools/commands.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/file.h"
#include "base/text.h"
#include "device/inventory.h"
#include "report/diff.h"
#include "report/terminal.h"
#include "reprise/device_id.h"
#include "reprise/error.h"

namespace reprise::tool {
namespace {

// COLUMNS, or else the terminal's width. A pipe or a file has no limit.
std::size_t output_width() {
  if (const char* const variable = std::getenv("COLUMNS")) {
    const std::string_view text = variable;
    std::size_t columns = 0;
    std::from_chars(text.data(), text.data() + text.size(), columns);
    if (columns > 0) return columns;
  }
  winsize size{};
  const bool is_terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return is_terminal ? size.ws_col : report::kNoLimit;
}

// A reader that has seen enough, as `head` does, is no error.
void print(std::string_view text) {
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (!written && errno != EPIPE) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

std::filesystem::path input_at(const std::string& path) {
  return path == "-" ? "/dev/stdin" : path;
}

}  // namespace

void print_devices() {
  std::vector<std::vector<std::string>> rows{{"device", "name", "memory", "processors", ""}};
  for (const DeviceProperties& device : list_devices()) {
    std::string remark;
    if (device.id.kind == DeviceKind::cuda) {
      remark = fmt::format("compute capability {}.{}{}", device.compute_major, device.compute_minor,
                           device.supported ? "" : ", which is too old");
    }
    rows.push_back({to_string(device.id), device.name, readable_bytes(device.memory_bytes),
                    std::to_string(device.processors), remark});
  }
  print(format_table("<<>><", std::move(rows)));
  if (const GpuInventory& inventory = gpu_inventory(); inventory.gpus.empty()) {
    print(fmt::format("\nNo GPU: {}.\n", inventory.absence));
  }
}

void write_report(const std::string& profile_path, ReportOptions options,
                  const std::string& output_path) {
  const bool to_file = output_path != "-";
  std::error_code either_is_absent;
  if (to_file &&
      std::filesystem::equivalent(input_at(profile_path), output_path, either_is_absent)) {
    throw InvalidArgument(fmt::format("-o {} would overwrite the profile", quote(output_path)));
  }
  const Profile profile = Profile::load(input_at(profile_path));
  if (options.view && profile.step.in(*options.view).calls == 0) {
    throw InvalidArgument(
        fmt::format("no step of {} was timed {}", quote(profile_path), to_string(*options.view)));
  }
  if (to_file) {
    replace_file(output_path, profile.render(options));
  } else {
    options.columns = output_width();
    print(profile.render(options));
  }
}

bool print_diff(const std::string& old_path, const std::string& new_path,
                double fail_above_percent) {
  if (old_path == "-" && new_path == "-") {
    throw InvalidArgument("only one profile can come from standard input");
  }
  const Profile before = Profile::load(input_at(old_path));
  const report::Diff diff = report::compare(before, Profile::load(input_at(new_path)));
  for (const std::string& warning : diff.warnings) {
    (void)std::fputs(fmt::format("reprise: warning: {}\n", warning).c_str(), stderr);
  }
  print(report::to_table(diff, fail_above_percent, output_width()));
  return diff.regressed(fail_above_percent);
}

}  // namespace reprise::tool
