#include "report/json_output.h"

#include <nlohmann/json.hpp>

#include "report/formats.h"

namespace reprise::report {

JsonOutput::JsonOutput() : text_("null") {}

JsonOutput::JsonOutput(double number) : text_(nlohmann::json(number).dump()) {}

JsonOutput::JsonOutput(std::string_view text) : text_(json_string(text)) {}

JsonOutput::JsonOutput(std::initializer_list<Member> members) : text_("{}"), members_(members) {}

JsonOutput JsonOutput::object() {
  JsonOutput empty;
  empty.text_ = "{}";
  return empty;
}

JsonOutput JsonOutput::list() {
  JsonOutput empty;
  empty.text_ = "[]";
  return empty;
}

void JsonOutput::add(std::string_view key, JsonOutput value) {
  members_.emplace_back(key, std::move(value));
}

void JsonOutput::extend(const JsonOutput& other) {
  members_.insert(members_.end(), other.members_.begin(), other.members_.end());
}

std::string JsonOutput::text() const {
  const std::string no_indent;
  std::string lines;
  write(&no_indent, lines);
  return lines + '\n';
}

// Without an indent it goes on one line.
void JsonOutput::write(const std::string* indent, std::string& text) const {
  if (members_.empty()) {
    text += text_;
    return;
  }
  const bool has_lines = indent != nullptr && (is_object() || members_.front().second.is_object());
  const std::string inner = has_lines ? *indent + "  " : "";
  for (char separator = text_.front(); const auto& [key, value] : members_) {
    text += std::exchange(separator, ',');
    if (has_lines) text += '\n' + inner;
    if (is_object()) text += json_string(key) + (has_lines ? ": " : ":");
    value.write(has_lines && is_object() ? &inner : nullptr, text);
  }
  if (has_lines) text += '\n' + *indent;
  text += text_.back();
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string valid_utf8(std::string_view text) {
  return nlohmann::json::parse(json_string(text)).get<std::string>();
}

}  // namespace reprise::report
