#pragma once

#include <nlohmann/json.hpp>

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

}  // namespace reprise
