#include "memory/free_list.h"

#include <iterator>
#include <utility>

namespace reprise::memory {
namespace {

std::uintptr_t identity(const Timeline* user) {
  return reinterpret_cast<std::uintptr_t>(user);
}

}  // namespace

void FreeList::add_chunk(std::span<std::byte> chunk, SizeClass size_class) {
  const auto block = add_block(chunk, size_class);
  block->second.starts_chunk = true;
  list(block, nullptr);
}

bool FreeList::remove_chunk(std::span<std::byte> chunk) noexcept {
  const auto first = blocks_.find(chunk.data());
  const Block& block = first->second;
  if (!block.free() || block.bytes != chunk.size() || block.entry->second) return false;
  index_.erase(block.entry);
  blocks_.erase(first);
  return true;
}

std::optional<FreeList::Fit> FreeList::best_fit(std::size_t bytes, SizeClass size_class,
                                                const Timeline* user) const {
  const auto entry =
      index_.lower_bound({.user = identity(user), .size_class = size_class, .bytes = bytes});
  if (entry == index_.end()) return std::nullopt;
  const Key& key = entry->first;
  if (key.user != identity(user) || key.size_class != size_class) return std::nullopt;
  return Fit{.address = key.address, .bytes = key.bytes};
}

void FreeList::take(std::byte* address, std::size_t bytes) {
  Block& block = blocks_.at(address);
  if (bytes < block.bytes) {
    list(add_block({address + bytes, block.bytes - bytes}, block.size_class), block.entry->second);
    block.bytes = bytes;
  }
  unlist(block);
}

std::size_t FreeList::give_back(std::byte* address, std::shared_ptr<Timeline> user) noexcept {
  auto block = blocks_.find(address);
  const std::size_t bytes = block->second.bytes;
  if (const auto next = std::next(block);
      next != blocks_.end() && !next->second.starts_chunk && absorb_user(next->second, user)) {
    block->second.bytes += next->second.bytes;
    blocks_.erase(next);
  }
  if (!block->second.starts_chunk && absorb_user(std::prev(block)->second, user)) {
    std::prev(block)->second.bytes += block->second.bytes;
    block = std::prev(blocks_.erase(block));
  }
  list(block, std::move(user));
  return bytes;
}

std::vector<std::shared_ptr<Timeline>> FreeList::users() const {
  std::vector<std::shared_ptr<Timeline>> users;
  for (auto entry = index_.lower_bound({.user = 1}); entry != index_.end();
       entry = index_.lower_bound({.user = entry->first.user + 1})) {
    users.push_back(entry->second);
  }
  return users;
}

void FreeList::settle(const Timeline& user) noexcept {
  const Key first{.user = identity(&user)};
  for (auto entry = index_.lower_bound(first);
       entry != index_.end() && entry->first.user == first.user;
       entry = index_.lower_bound(first)) {
    std::byte* const address = entry->first.address;
    unlist(blocks_.find(address)->second);
    give_back(address, nullptr);
  }
}

FreeList::Blocks::iterator FreeList::add_block(std::span<std::byte> bytes, SizeClass size_class) {
  Index maker;
  Block block{.bytes = bytes.size(),
              .size_class = size_class,
              .node = maker.extract(maker.try_emplace({}).first)};
  return blocks_.emplace(bytes.data(), std::move(block)).first;
}

void FreeList::list(Blocks::iterator block, std::shared_ptr<Timeline> user) noexcept {
  auto& [address, state] = *block;
  Index::node_type node = std::exchange(state.node, {});
  node.key() = {.user = identity(user.get()),
                .size_class = state.size_class,
                .bytes = state.bytes,
                .address = address};
  node.mapped() = std::move(user);
  state.entry = index_.insert(std::move(node)).position;
}

std::shared_ptr<Timeline> FreeList::unlist(Block& block) noexcept {
  block.node = index_.extract(block.entry);
  return std::move(block.node.mapped());
}

// Prepares a merge, which is possible if one timeline can stand for both blocks.
bool FreeList::absorb_user(Block& neighbour, std::shared_ptr<Timeline>& user) noexcept {
  if (!neighbour.free()) return false;
  const std::shared_ptr<Timeline>& other = neighbour.entry->second;
  if (user && other && user != other) return false;
  if (std::shared_ptr<Timeline> taken = unlist(neighbour)) user = std::move(taken);
  return true;
}

}  // namespace reprise::memory
