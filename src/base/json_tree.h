#pragma once

#include <nlohmann/json.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace reprise {

/// Owns a tree of bounded depth. The library's destructor of a list or object with members
/// allocates, and so ends a process that is out of memory. That of an empty one does not.
class JsonTree {
 public:
  JsonTree() = default;
  ~JsonTree() { dismantle(root_); }
  JsonTree(const JsonTree&) = delete;
  JsonTree& operator=(const JsonTree&) = delete;

  [[nodiscard]] nlohmann::json& root() { return root_; }

 private:
  static void dismantle(nlohmann::json& json) noexcept {
    if (auto* const list = json.get_ptr<nlohmann::json::array_t*>()) {
      for (nlohmann::json& item : *list) dismantle(item);
    } else if (auto* const object = json.get_ptr<nlohmann::json::object_t*>()) {
      for (auto& [key, member] : *object) dismantle(member);
    }
    json.clear();
  }

  nlohmann::json root_;
};

/// Fills a tree from `sax_parse`. The library's own builder has no limits, and would drop a
/// repeated key in silence. A subclass words the refusals, `parse_error` among them, and each one
/// throws.
class JsonTreeBuilder : public nlohmann::json::json_sax_t {
 public:
  using Json = nlohmann::json;

  JsonTreeBuilder(Json& root, std::size_t max_depth) : max_depth_(max_depth), next_(&root) {}

  bool null() final { return add(nullptr); }
  bool boolean(bool value) final { return add(value); }
  bool number_integer(std::int64_t value) final { return add(value); }
  bool number_unsigned(std::uint64_t value) final { return add(value); }
  bool number_float(double value, const std::string&) final { return add(value); }
  bool string(std::string& value) final { return add(value); }
  bool binary(Json::binary_t&) final { return false; }  // A text has none.
  bool start_object(std::size_t) final { return enter(Json::value_t::object); }
  bool end_object() final { return leave(); }
  bool start_array(std::size_t) final { return enter(Json::value_t::array); }
  bool end_array() final { return leave(); }

  bool key(std::string& name) final {
    const auto [place, is_new] = open_.back()->get_ref<Json::object_t&>().try_emplace(name);
    if (!is_new) refuse_repeated_key(name);
    next_ = &place->second;
    return true;
  }

 private:
  /// Called before each value, with the list that it is to join, or null.
  virtual void admit(const Json* list) = 0;
  virtual void refuse_repeated_key(const std::string& name) const = 0;
  virtual void refuse_depth() const = 0;

  bool add(Json value) {
    Json* const list = !open_.empty() && open_.back()->is_array() ? open_.back() : nullptr;
    admit(list);
    if (list != nullptr) next_ = &list->emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool enter(Json::value_t type) {
    if (open_.size() == max_depth_) refuse_depth();
    add(type);
    open_.push_back(next_);
    return true;
  }

  bool leave() {
    open_.pop_back();
    return true;
  }

  std::size_t max_depth_;
  Json* next_;  // Where the next value goes, or where the last one went.
  std::vector<Json*> open_;
};

}  // namespace reprise
