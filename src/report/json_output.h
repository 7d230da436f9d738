#pragma once

#include <fmt/format.h>

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace reprise::report {

/// A JSON value on its way out. nlohmann/json spells its numbers and texts, but does not hold it:
/// that library's destructor allocates, and so ends a process that is out of memory.
class JsonOutput {
 public:
  /// The key is a literal, or text that outlives the value.
  using Member = std::pair<std::string_view, JsonOutput>;

  // NOLINTBEGIN(*-explicit-*): members are written as pairs of a key and any of these.
  JsonOutput();  ///< `null`.
  JsonOutput(double number);
  JsonOutput(std::integral auto number) : text_(fmt::to_string(number)) {}  ///< Or a bool.
  JsonOutput(std::string_view text);
  JsonOutput(const std::string& text) : JsonOutput(std::string_view(text)) {}
  JsonOutput(std::initializer_list<Member> members);
  // NOLINTEND(*-explicit-*)

  [[nodiscard]] static JsonOutput object();
  [[nodiscard]] static JsonOutput list();

  /// Appends to an object or, with no key, to a list.
  void add(std::string_view key, JsonOutput value);
  /// Appends the members of another object.
  void extend(const JsonOutput& other);

  /// A line for each key, and one for each object of a list. That is half the size of a line for
  /// each value, and grep finds a whole node.
  [[nodiscard]] std::string text() const;

 private:
  [[nodiscard]] bool is_object() const { return text_ == "{}"; }
  void write(const std::string* indent, std::string& text) const;

  std::string text_;  // Of a list or an object, its brackets.
  std::vector<Member> members_;
};

}  // namespace reprise::report
