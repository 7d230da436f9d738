#include "arguments.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <filesystem>
#include <limits>
#include <system_error>

namespace fashion {
namespace {

namespace fs = std::filesystem;

// CLI11 alone would read "010" as octal, and let "-1" wrap round in an unsigned option.
template <class T>
CLI::Validator decimal_from(T least) {
  const auto normalize = [least](std::string& text) {
    T value{};
    const char* const end = text.data() + text.size();
    const std::from_chars_result parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end || value < least) {
      return fmt::format("{:?} is not a whole number from {} to {}", text, least,
                         std::numeric_limits<T>::max());
    }
    text = std::to_string(value);
    return std::string();
  };
  return {normalize, ""};
}

// A file that cannot be written is better found before training than after it.
std::string check_new_file(const std::string& text) try {
  if (text.empty()) return "the file name is empty";
  const fs::file_status status = fs::status(text);
  if (fs::is_directory(status)) return fmt::format("{:?} is a folder", text);
  // A pipe or terminal is written to, and a file is replaced through its folder.
  const fs::path place = fs::is_other(status)
                             ? fs::path(text)
                             : fs::weakly_canonical(fs::absolute(text)).parent_path() / ".";
  if (access(place.c_str(), W_OK) != 0) throw std::system_error(errno, std::generic_category());
  return "";
} catch (const std::system_error& error) {
  return fmt::format("cannot write {:?}: {}", text, error.code().message());
}

}  // namespace

std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  CLI::App app("Trains a network on Fashion-MNIST, and prints the time of each op.",
               "train-fashion");
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--model", arguments.model, "The network")->check(CLI::IsMember({"mlp"}));
  app.add_option("--device", arguments.device, "auto, cpu, cuda or cuda:N");
  app.add_option("--epochs", arguments.epochs, "Passes over the data")->transform(decimal_from(1));
  app.add_option("--batch", arguments.batch, "Images a step")
      ->transform(decimal_from<std::int64_t>(1));
  app.add_option("--seed", arguments.seed, "Sets the first weights and the order of the images")
      ->transform(decimal_from<std::uint64_t>(0));
  app.add_option("--data", arguments.data, "The folder of the four IDX files, gzipped or not")
      ->check(
          [](const std::string& text) { return text.empty() ? "the folder name is empty" : ""; });
  CLI::Option* const eager =
      app.add_flag("--eager", arguments.eager, "Run each op at once, with no plan and no timing");
  app.add_option("--profile", arguments.profile, "Also write the times to this JSON file")
      ->check(check_new_file)
      ->excludes(eager);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return arguments;
}

}  // namespace fashion
