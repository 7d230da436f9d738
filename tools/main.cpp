// The `reprise` program: its arguments and exit status.

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "examples/command_line/validators.h"
#include "reprise/error.h"
#include "tools/commands.h"

namespace reprise::tool {
namespace {

constexpr int kRegression = 1;
constexpr int kError = 2;

// Each in the order of its enum.
using Names = std::vector<std::string>;
Names format_names() {
  return {"table", "csv", "json", "html", "trace", "dot"};
}
Names group_names() {
  return {"node", "op", "scope", "phase"};
}
Names view_names() {
  return {"alone", "as-run"};
}

template <class Enum>
Enum named(const Names& names, const std::string& name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

struct ReportArguments {
  std::string profile;
  std::string by = "node";
  std::optional<std::size_t> top;
  std::optional<std::string> format;
  std::optional<std::string> view;
  std::string output = "-";
};

struct DiffArguments {
  std::string old_profile;
  std::string new_profile;
  std::string fail_above = "0";
};

CLI::App* add_report(CLI::App& app, ReportArguments& arguments) {
  CLI::App* command = app.add_subcommand("report", "Say where a step's time and memory go");
  command->add_option("PROFILE", arguments.profile, "A saved profile, or - for standard input")
      ->required()
      ->type_name("");
  command->add_option("--by", arguments.by, "What each row stands for (default: node)")
      ->check(CLI::IsMember(group_names()))
      ->option_text("node|op|scope|phase");
  command->add_option("--top", arguments.top, "Only the N rows with the largest savings")
      ->transform(command_line::decimal_from<std::size_t>(1))
      ->option_text("N");
  command
      ->add_option("--format", arguments.format,
                   "html is an interactive page, trace is for Perfetto and dot for Graphviz "
                   "(default: the format that FILE's extension names, or table)")
      ->check(CLI::IsMember(format_names()))
      ->option_text("table|csv|json|html|trace|dot");
  command
      ->add_option("--view", arguments.view,
                   "Times of nodes run one at a time, or with their overlap (default: alone)")
      ->check(CLI::IsMember(view_names()))
      ->option_text("alone|as-run");
  command->add_option("-o,--output", arguments.output, "Write to FILE, not to standard output")
      ->option_text("FILE");
  command->footer(
      "Examples:\n"
      "reprise report profile.json --by op --top 10\n"
      "reprise report profile.json --format html -o report.html");
  return command;
}

CLI::App* add_diff(CLI::App& app, DiffArguments& arguments) {
  CLI::App* command = app.add_subcommand("diff", "Say what changed between two profiles");
  command->add_option("OLD", arguments.old_profile, "The profile to compare with")
      ->required()
      ->type_name("");
  command->add_option("NEW", arguments.new_profile, "The profile after the change")
      ->required()
      ->type_name("");
  command
      ->add_option("--fail-above", arguments.fail_above,
                   "Tolerate a step or node that is slower by up to PERCENT of its old time "
                   "(default: 0)")
      ->option_text("PERCENT");
  command->footer(
      "Nodes are matched by name. Exits with 1 if the step or a node is slower by more than both "
      "the noise and PERCENT, with 2 on an error, and otherwise with 0.");
  return command;
}

std::string format_for(const std::filesystem::path& output) {
  const Names names = format_names();
  const auto found = std::ranges::find_if(
      names, [&](const std::string& name) { return output.extension() == '.' + name; });
  return found == names.end() ? "table" : *found;
}

ReportOptions options_of(const ReportArguments& arguments) {
  if (arguments.output.empty()) throw InvalidArgument("-o: the file name is empty");
  const std::string format = arguments.format.value_or(format_for(arguments.output));
  ReportOptions options{.format = named<ReportFormat>(format_names(), format),
                        .by = named<GroupBy>(group_names(), arguments.by),
                        .top = arguments.top};
  if (arguments.view) options.view = named<View>(view_names(), *arguments.view);

  const bool has_rows = format == "table" || format == "csv" || format == "json";
  if (!has_rows && (options.by != GroupBy::node || options.top)) {
    throw InvalidArgument(fmt::format("{} is for table, csv and json: {} shows every node",
                                      options.top ? "--top" : "--by", format));
  }
  if (!has_rows && format != "dot" && options.view) {
    throw InvalidArgument(fmt::format("--view is for table, csv, json and dot, not {}", format));
  }
  return options;
}

double percent_of(std::string_view argument) {
  const std::string_view text =
      argument.substr(0, argument.size() - (argument.ends_with('%') ? 1 : 0));
  double percent = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), percent);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(percent) ||
      percent < 0) {
    throw InvalidArgument(
        fmt::format("--fail-above: {} is not a percentage, such as 5 or 2.5", quote(argument)));
  }
  return percent;
}

int run(int argc, char** argv) {
  CLI::App app("Reads the profiles that Reprise saves. It needs no GPU.", "reprise");
  app.set_version_flag("--version", "reprise " REPRISE_VERSION);
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    // Some of CLI11's messages start with the program's name already.
    const std::string_view cause = error.what();
    return fmt::format("{}{}\nRun with --help for the usage.\n",
                       cause.starts_with("reprise: ") ? "" : "reprise: ", cause);
  });
  ReportArguments report_arguments;
  DiffArguments diff_arguments;
  const CLI::App* devices = app.add_subcommand("devices", "List the CPU and the GPUs");
  const CLI::App* report = add_report(app, report_arguments);
  const CLI::App* diff = add_diff(app, diff_arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kError;
  }

  if (devices->parsed()) {
    print_devices();
  } else if (report->parsed()) {
    write_report(report_arguments.profile, options_of(report_arguments), report_arguments.output);
  } else if (diff->parsed()) {
    const auto& [old_profile, new_profile, fail_above] = diff_arguments;
    if (print_diff(old_profile, new_profile, percent_of(fail_above))) return kRegression;
  } else {
    std::cerr << app.help();
    return kError;
  }
  return 0;
}

}  // namespace
}  // namespace reprise::tool

int main(int argc, char** argv) try {
  // A closed pipe must not take the place of the verdict in the exit status.
  (void)std::signal(SIGPIPE, SIG_IGN);
  return reprise::tool::run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "reprise: " << error.what() << '\n';
  return reprise::tool::kError;
}
