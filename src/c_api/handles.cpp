#include "c_api/handles.h"

#include <fmt/format.h>

#include <bit>
#include <mutex>
#include <unordered_map>

namespace reprise::c_api {
namespace {

struct Entry {
  std::shared_ptr<void> object;
  std::string_view type;
  Tenure tenure;
};

// An object's end may call the host, and so this API. None may end while the mutex is held.
struct HandleTable {
  // Numbers look like aligned addresses, for runtimes that tag or check pointers.
  static constexpr std::uintptr_t kFirst = std::uintptr_t{1} << 44U;
  static constexpr std::uintptr_t kStep = 16;

  [[nodiscard]] const Entry& at(const void* handle, std::string_view type,
                                std::string_view name) const {
    const auto found = entries.find(required(handle, name));
    if (found != entries.end()) {
      if (found->second.type == type) return found->second;
      throw InvalidArgument(fmt::format("{} is a {}, not a {}", name, found->second.type, type));
    }
    if (const auto number = std::bit_cast<std::uintptr_t>(handle);
        number < kFirst || number >= next || number % kStep != 0) {
      throw InvalidArgument(fmt::format("{} is not a handle", name));
    }
    throw InvalidArgument(
        fmt::format("{} has been released, or was lent to a callback that has returned", name));
  }

  std::mutex mutex;
  std::unordered_map<const void*, Entry> entries;
  std::uintptr_t next = kFirst;
};

HandleTable& handle_table() {
  // Never destroyed, since a host may release its handles at exit.
  static auto* const table = new HandleTable;  // NOLINT(*-avoid-non-const-global-variables)
  return *table;
}

}  // namespace

void* add_handle(const std::shared_ptr<void>& object, std::string_view type, Tenure tenure) {
  HandleTable& table = handle_table();
  const std::scoped_lock lock(table.mutex);
  auto* const handle = std::bit_cast<void*>(table.next);
  table.entries.emplace(handle, Entry{.object = object, .type = type, .tenure = tenure});
  table.next += HandleTable::kStep;
  return handle;
}

std::shared_ptr<void> find_handle(const void* handle, std::string_view type,
                                  std::string_view name) {
  HandleTable& table = handle_table();
  const std::scoped_lock lock(table.mutex);
  return table.at(handle, type, name).object;
}

void release_handle(const void* handle, std::string_view type) {
  if (handle == nullptr) return;
  HandleTable& table = handle_table();
  std::unique_lock lock(table.mutex);
  if (table.at(handle, type, "its argument").tenure == Tenure::lent) {
    throw InvalidArgument("its argument is only lent to the program's body");
  }
  const auto ended = table.entries.extract(handle);
  lock.unlock();
}

void drop_handle(const void* handle) noexcept {
  HandleTable& table = handle_table();
  std::unique_lock lock(table.mutex);
  const auto ended = table.entries.extract(handle);
  lock.unlock();
}

std::vector<Tensor> tensors_of(const RepriseTensor* const* handles, std::size_t count,
                               std::string_view name) {
  std::vector<Tensor> tensors;
  for (const RepriseTensor* const handle : elements(handles, count, name)) {
    tensors.push_back(*checked(handle, fmt::format("{}[{}]", name, tensors.size())));
  }
  return tensors;
}

}  // namespace reprise::c_api
