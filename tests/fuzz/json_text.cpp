#include "tests/fuzz/json_text.h"

#include <nlohmann/json.hpp>

#include <cstddef>
#include <iterator>
#include <vector>

namespace reprise::fuzz {
namespace {

using Json = nlohmann::json;

// Copying and printing a value recurse.
constexpr int kMaxDepth = 100;

constexpr std::string_view kNumbers = R"([0, 1, 2, 3, 8, -1, 0.5, 0.0004, 0.001, 5e-324, 65535,
  65536, 2147483647, 2147483648, 4294967296, 1e12, -1e12, 9007199254740993, 1152921504606846976,
  4611686018427387903, 4611686018427387904, 9223372036854775807, 18446744073709551615, 1e30,
  1.7e308])";
constexpr std::string_view kTexts = R"(["", " ", "/", "//a/", "a/b/c/d/e/f/g/h/i/j", "a#2", "0",
  "2", "99999999999999999999", "\"\\", "\n", "\u0000", "\u001b[2J", "\u007f", "\u0301", "层🙂",
  "</script>", "=1", "{}", "cpu", "closure", "backward", "F64", "F16", "BOOL", "F8_E4M3"])";
constexpr std::string_view kOthers = "[null, true, false, [], {}, [[]], 1, \"a\"]";

template <class Items>
auto any_of(Items& items, std::mt19937& random) {
  return std::next(items.begin(), static_cast<std::ptrdiff_t>(random() % items.size()));
}

Json one_of(std::string_view list, std::mt19937& random) {
  const Json values = Json::parse(list);
  return *any_of(values, random);
}

void collect(Json& value, std::vector<Json*>& values) {
  values.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& item : value) collect(item, values);
}

void change(Json& value, const Json& other, std::mt19937& random) {
  const bool heads = random() % 2 == 0;
  if (random() % 8 == 0) {
    value = one_of(kOthers, random);
  } else if (value.is_array() && !value.empty() && heads) {
    const Json item = *any_of(value, random);
    value.insert(any_of(value, random), 1 + random() % 4, item);
  } else if (value.is_structured() && !value.empty()) {
    value.erase(any_of(value, random));
  } else if (value.is_number() && heads) {
    value = other.is_number() ? other : Json(value.get<double>() * (random() % 2 == 0 ? 3 : 0.25));
  } else if (value.is_number()) {
    value = one_of(kNumbers, random);
  } else if (value.is_string()) {
    const Json text = other.is_string() ? other : one_of(kTexts, random);
    value = (heads ? value.get<std::string>() : "") + text.get<std::string>();
  } else if (value.is_array()) {
    value.push_back(other);
  } else {
    value = other;
  }
}

}  // namespace

bool is_json(std::string_view text) {
  // The library takes a zero byte for the end of the text.
  return text.find('\0') == std::string_view::npos && Json::accept(text);
}

std::string mutate_json(std::string_view text, std::mt19937& random) {
  Json root = Json::parse(
      text, [](int depth, Json::parse_event_t, Json&) { return depth < kMaxDepth; }, false);
  if (root.is_discarded()) return std::string(text);
  std::vector<Json*> values;
  collect(root, values);
  const Json other = **any_of(values, random);
  change(**any_of(values, random), other, random);
  return root.dump();
}

}  // namespace reprise::fuzz
