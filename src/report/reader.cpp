// Reads the profile file.

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <functional>
#include <limits>
#include <system_error>
#include <utility>

#include "base/file.h"
#include "base/json_tree.h"
#include "base/likely_format.h"
#include "base/text.h"
#include "report/formats.h"
#include "report/rows.h"
#include "report/terminal.h"
#include "report/validation.h"
#include "reprise/error.h"

namespace reprise {
namespace report {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxFileBytes = std::size_t{512} << 20U;
constexpr std::size_t kMaxDepth = 64;  // The format itself needs 5.
// A value takes tens of bytes in memory, though only two in the file.
constexpr std::size_t kMaxValues = 20'000'000;

// `Profile::load` puts the file's name in front.
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> cause, Arguments&&... arguments) {
  throw FileError(fmt::format(cause, std::forward<Arguments>(arguments)...));
}

void check_start(std::string_view start) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    refuse("it is UTF-16 text; save it as UTF-8");
  }
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos || start[first] == '{') return;
  const std::string_view format = likely_format(start);
  if (!format.empty()) refuse("it is {}, not a Reprise profile", format);
  refuse("it is not a Reprise profile: it starts with {}, not a JSON object",
         quote(start.substr(first, 16)));
}

std::string read_text(const std::filesystem::path& path) {
  const auto check_size = [](std::uintmax_t bytes) {
    if (bytes > kMaxFileBytes) {
      refuse("it is larger than the limit of {}", readable_bytes(kMaxFileBytes));
    }
  };
  const OpenFile file(std::fopen(path.c_str(), "rbe"));
  if (!file) throw std::system_error(errno, std::generic_category());
  std::string text;
  std::string part(std::size_t{1} << 16U, '\0');
  while (const std::size_t count = std::fread(part.data(), 1, part.size(), file.get())) {
    if (text.empty()) {
      check_start(std::string_view(part).substr(0, count));
      if (is_regular_file(path)) check_size(file_size(path));
    }
    check_size(text.size() + count);
    text.append(part, 0, count);
  }
  if (std::ferror(file.get()) != 0) throw std::system_error(errno, std::generic_category());
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) refuse("it is empty");
  return text;
}

class TreeBuilder final : public JsonTreeBuilder {
 public:
  TreeBuilder(std::string_view text, Json& root) : JsonTreeBuilder(root, kMaxDepth), text_(text) {
    // The parser would take it for the end, and never see what follows.
    if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
      refuse("it is not valid JSON: byte {} is zero", zero + 1);
    }
  }

  bool parse_error(std::size_t bytes_read, const std::string&, const Json::exception&) override {
    if (bytes_read > text_.size()) refuse("it is cut off after {} bytes", text_.size());
    const std::string_view before = text_.substr(0, bytes_read - 1);
    const std::size_t line_start = before.rfind('\n') + 1;
    const std::size_t shown = std::min<std::size_t>(bytes_read - line_start, 24);
    refuse("it is not valid JSON: line {} goes wrong at the end of {}",
           std::ranges::count(before, '\n') + 1, quote(text_.substr(bytes_read - shown, shown)));
  }

 private:
  void admit(const Json* /*list*/) override {
    if (++count_ > kMaxValues) refuse("it holds more than the limit of {} values", kMaxValues);
  }

  void refuse_repeated_key(const std::string& name) const override {
    refuse("an object has the key {} twice", quote(name));
  }

  void refuse_depth() const override { refuse("it is nested more than {} deep", kMaxDepth); }

  std::string_view text_;
  std::size_t count_ = 0;
};

// A value that knows its place in the file, for errors. An absent one reads as zero or empty.
class Field {
 public:
  Field(const Json* value, std::string place)
      : value_(value != nullptr && value->is_null() ? nullptr : value), place_(std::move(place)) {}

  [[nodiscard]] bool present() const { return value_ != nullptr; }

  [[nodiscard]] Field required() const {
    if (!present()) refuse("{} is missing", place_);
    return *this;
  }

  Field operator[](const std::string& key) const {
    const bool found = holds(&Json::is_object, "an object") && value_->contains(key);
    return {found ? &value_->at(key) : nullptr, place_.empty() ? key : place_ + '.' + key};
  }

  [[nodiscard]] std::string text() const {
    return holds(&Json::is_string, "text") ? value_->get<std::string>() : "";
  }

  [[nodiscard]] bool flag() const {
    return holds(&Json::is_boolean, "true or false") && value_->get<bool>();
  }

  [[nodiscard]] double number() const {
    return holds(&Json::is_number, "a number") ? value_->get<double>() : 0;
  }

  // What would be saved as zero is zero, or a report that divides by it could overflow.
  [[nodiscard]] Microseconds time() const {
    const double value = number();
    return Microseconds(value > 0 && value < 0.0005 ? 0 : value);
  }

  // Tools that rewrite JSON may spell 1000 as 1000.0 or 1e3.
  [[nodiscard]] std::size_t count() const {
    if (present() && value_->is_number_unsigned()) return value_->get<std::size_t>();
    return static_cast<std::size_t>(whole_number(0x1p53));
  }

  [[nodiscard]] int small_count() const {
    return static_cast<int>(whole_number(std::numeric_limits<int>::max()));
  }

  template <class Read>
  [[nodiscard]] auto list(const Read& read) const {
    std::vector<std::invoke_result_t<Read, Field>> items;
    if (!holds(&Json::is_array, "a list")) return items;
    for (const Json& item : *value_) {
      const Field field(&item, fmt::format("{}[{}]", place_, items.size()));
      items.push_back(std::invoke(read, field.required()));
    }
    return items;
  }

  [[nodiscard]] std::map<std::string, double> numbers_by_key() const {
    std::map<std::string, double> numbers;
    if (!holds(&Json::is_object, "an object")) return numbers;
    for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
      // Any other is an unknown key, and not a ceiling.
      if (value.is_number()) numbers[key] = value.get<double>();
    }
    return numbers;
  }

  [[noreturn]] void must_be(std::string_view wanted) const {
    const std::string shown = value_->is_structured() ? fmt::format("an {}", value_->type_name())
                                                      : value_->dump(-1, ' ', true);
    refuse("{} is {}, and must be {}", place_, shortened(shown, 40), wanted);
  }

 private:
  [[nodiscard]] bool holds(bool (Json::*is_kind)() const noexcept, std::string_view kind) const {
    if (present() && !(value_->*is_kind)()) must_be(kind);
    return present();
  }

  [[nodiscard]] double whole_number(double most) const {
    const double value = number();
    if (value < 0 || value > most || value != std::floor(value)) {
      must_be(fmt::format("a whole number from 0 to {:.0f}", most));
    }
    return value;
  }

  const Json* value_;
  std::string place_;
};

void check_format(const Json& root) {
  const auto format = root.find("format");
  if (format == root.end() || !format->is_string()) {
    refuse("it is {}, not a Reprise profile",
           root.contains("traceEvents") ? "a Chrome trace" : "JSON with no \"format\"");
  }
  const auto& name = format->get_ref<const std::string&>();
  if (name != kProfileFormat) {
    refuse("its format is {}, not {}", shortened(quote(name), 40), quote(kProfileFormat));
  }
  const Field version = Field(&root, "")["version"].required();
  if (version.number() > kProfileVersion) {
    refuse("it is of version {}, which is newer than this Reprise's {}; update Reprise",
           version.number(), kProfileVersion);
  }
  if (version.number() != kProfileVersion) version.must_be(std::to_string(kProfileVersion));
}

Timing read_timing(const Field& field) {
  return {.calls = field["calls"].count(),
          .median = field["median_us"].time(),
          .p95 = field["p95_us"].time(),
          .spread = field["spread_us"].time()};
}

Timings read_views(const Field& field) {
  return {.alone = read_timing(field["alone"]), .as_run = read_timing(field["as_run"])};
}

// `step_us` and a node's `median_us` repeat the median of one view. Where an edit has left the two
// apart, or the view is missing, they count. Returns whether it was there and differed.
bool take_median(const Field& field, std::size_t calls, View view, Timings& timings) {
  Timing& timing = view == View::alone ? timings.alone : timings.as_run;
  const Microseconds median = field.required().time();
  const bool differed = timing.calls > 0 && timing.median != median;
  if (timing.median != median) {
    timing.p95 = std::max(timing.p95 + (median - timing.median), median);
    timing.median = median;
    if (timing.calls == 0) timing.calls = calls;
  }
  return differed;
}

Phase read_phase(const Field& field) {
  for (const Phase phase : {Phase::forward, Phase::backward, Phase::update}) {
    if (field.required().text() == to_string(phase)) return phase;
  }
  field.must_be(R"("forward", "backward" or "update")");
}

std::vector<FusedOp> read_fused(const Field& node) {
  if (!node["fused_ops"].present()) {
    return node["fused"].list([](const Field& name) { return FusedOp{.name = name.text()}; });
  }
  return node["fused_ops"].list([](const Field& op) {
    return FusedOp{.name = op["name"].text(), .op = op["op"].text(), .source = op["source"].text()};
  });
}

KernelProfile read_kernel(const Field& field) {
  return {.name = field["name"].text(), .median = field["median_us"].time()};
}

NodeProfile read_node(const Field& field) {
  NodeProfile node;
  node.name = field["name"].required().text();
  node.op = field["op"].required().text();
  node.phase = read_phase(field["phase"]);
  node.source = field["source"].text();
  node.fused = read_fused(field);
  if (field["forward"].present()) node.forward = field["forward"].count();
  node.reads = field["reads"].list(&Field::text);
  node.writes = field["writes"].list(&Field::text);
  node.slow_path = field["slow_path"].text();
  node.segment = field["segment"].small_count();
  node.lane = field["lane"].small_count();
  node.predecessors = field["predecessors"].list(&Field::count);
  node.communicates = field["communicates"].flag();
  node.flops = field["flops"].number();
  node.bytes = field["bytes"].number();
  node.arithmetic = field["arithmetic"].text();
  node.time = read_views(field["views"]);
  node.typical = {field["typical"]["start_us"].time(), field["typical"]["end_us"].time()};
  node.kernels = field["kernels"].list(read_kernel);
  node.kernel_time = read_timing(field["kernel_time"]);
  return node;
}

BufferProfile read_buffer(const Field& field) {
  return {.name = field["name"].text(),
          .bytes = field["bytes"].required().count(),
          .offset_bytes = field["offset_bytes"].count(),
          .first_node = field["first_node"].required().count(),
          .last_node = field["last_node"].required().count()};
}

RankProfile read_rank(const Field& field) {
  return {.host = field["host"].text(),
          .device = field["device"].text(),
          .step = field["step_us"].time(),
          .input_wait = field["input_wait_us"].time(),
          .work = field["work_us"].time(),
          .communication = field["communication_us"].time(),
          .exposed = field["exposed_us"].time()};
}

Profile read_profile(const Field& root) {
  Profile profile;
  profile.device = root["device"].text();
  profile.device_name = root["device_name"].text();
  profile.inputs = root["inputs"].text();
  profile.steps = root["steps"].count();
  profile.step = read_views(root["views"]);
  profile.between_steps = read_timing(root["between_steps"]);
  profile.input_wait = read_timing(root["input_wait"]);
  profile.launch_gap = root["launch_gap_us"].time();
  profile.starts_measured = root["starts_measured"].flag();
  profile.ceilings.bytes_per_second = root["ceilings"]["bytes_per_second"].number();
  profile.ceilings.flops_per_second = root["ceilings"]["flops_per_second"].numbers_by_key();
  profile.memory.arena_bytes = root["memory"]["arena_bytes"].count();
  profile.memory.external_bytes = root["memory"]["external_bytes"].count();
  profile.memory.temporaries = root["memory"]["temporaries"].list(read_buffer);
  profile.ranks = root["ranks"].list(read_rank);
  profile.rank = root["rank"].count();
  profile.notes = root["notes"].list(&Field::text);

  const std::size_t calls = std::max<std::size_t>(profile.steps, 1);
  bool edited = take_median(root["step_us"], calls, step_view(profile), profile.step);
  profile.nodes = root["nodes"].required().list([&](const Field& field) {
    NodeProfile node = read_node(field);
    edited = take_median(field["median_us"], calls, cost_view(profile), node.time) || edited;
    return node;
  });
  if (edited) {
    profile.notes.emplace_back(
        "The file's step_us or a node's median_us differs from the median in its views, and was "
        "used in its place.");
  }
  return profile;
}

}  // namespace

Profile parse_profile(std::string text) {
  JsonTree tree;
  Json& root = tree.root();
  TreeBuilder builder(text, root);
  Json::sax_parse(text, &builder);
  std::string().swap(text);
  check_format(root);
  Profile profile = read_profile(Field(&root, ""));
  validate(profile);
  return profile;
}

}  // namespace report

Profile Profile::load(const std::filesystem::path& path) {
  const auto failure = [&](std::string_view cause) {
    return FileError(fmt::format("cannot read {}: {}", quote(path.string()), cause));
  };
  try {
    return report::parse_profile(report::read_text(path));
  } catch (const std::system_error& error) {
    throw failure(error.code().message());
  } catch (const Error& error) {
    throw failure(error.what());
  }
}

}  // namespace reprise
