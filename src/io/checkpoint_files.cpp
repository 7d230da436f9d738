#include "io/checkpoint_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/json_tree.h"
#include "base/likely_format.h"
#include "base/text.h"
#include "io/input_file.h"
#include "reprise/error.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxIndexBytes = 100'000'000;
constexpr std::size_t kMaxIndexDepth = 8;
constexpr std::size_t kMaxIndexValues = 2'000'000;

class IndexBuilder final : public JsonTreeBuilder {
 public:
  IndexBuilder(const InputFile& file, Json& root)
      : JsonTreeBuilder(root, kMaxIndexDepth), file_(&file) {}

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    file_->fail(fmt::format("it is not valid JSON, at byte {}", position));
  }

 private:
  void admit(const Json* /*list*/) override {
    if (++values_ > kMaxIndexValues) {
      file_->fail(fmt::format("it has more than {} values", kMaxIndexValues));
    }
  }

  void refuse_repeated_key(const std::string& name) const override {
    file_->fail(fmt::format("it has the key {} twice", quote(name)));
  }

  void refuse_depth() const override {
    file_->fail(fmt::format("it is nested more than {} deep", kMaxIndexDepth));
  }

  const InputFile* file_;
  std::size_t values_ = 0;
};

std::string text_of_index(InputFile& file) {
  std::string text;
  std::array<std::uint8_t, 4096> part{};
  while (const std::size_t count = file.read(part)) {
    text.append(part.begin(), part.begin() + static_cast<std::ptrdiff_t>(count));
    if (text.size() > kMaxIndexBytes) {
      file.fail(fmt::format("an index has at most {} bytes", kMaxIndexBytes));
    }
  }
  if (text.empty()) file.fail("it is empty");
  if (const std::string_view format = likely_format(text);
      !format.empty() && format != "JSON text") {
    file.fail(fmt::format("it is not an index and looks like {}", format));
  }
  // The parser would take it for the end.
  if (text.find('\0') != std::string::npos) {
    file.fail("it has a zero byte, as UTF-16 does, and an index is JSON in UTF-8");
  }
  return text;
}

bool is_plain_file_name(const std::string& name) {
  return !name.empty() && name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

}  // namespace

bool names_index(const fs::path& path) {
  return path.extension() == ".json" &&
         path.filename().native().find(".index.") != std::string::npos;
}

CheckpointFiles::CheckpointFiles(const fs::path& path)
    : path_(path.string()), has_index_(names_index(path)) {
  if (has_index_) {
    open_listed(path);
  } else {
    files_.emplace_back(path);
  }
}

void CheckpointFiles::open_listed(const fs::path& index) {
  InputFile file(index);
  JsonTree tree;
  IndexBuilder builder(file, tree.root());
  nlohmann::json::sax_parse(text_of_index(file), &builder);
  const auto map = tree.root().find("weight_map");
  if (map == tree.root().end() || !map->is_object()) fail("it has no \"weight_map\" object");

  std::map<std::string_view, std::size_t> numbers;
  for (const auto& [name, value] : map->get_ref<const nlohmann::json::object_t&>()) {
    const auto* const shard = value.get_ptr<const std::string*>();
    if (shard == nullptr || !is_plain_file_name(*shard)) {
      fail(fmt::format("it does not give {} the name of a file in its own folder", quote(name)));
    }
    const auto [number, is_new] = numbers.try_emplace(*shard, files_.size());
    // Links are not resolved first: in Hugging Face's cache, each file is one into another folder.
    if (is_new) files_.emplace_back(index.parent_path() / *shard);
    const safetensors::Entries& entries = files_[number->second].entries();
    const auto entry = entries.find(name);
    if (entry == entries.end()) {
      fail(fmt::format("it lists {} under {}, which has no such tensor", quote(name),
                       quote(*shard)));
    }
    listed_.insert(*entry).first->second.file = number->second;
  }
}

CheckpointMetadata CheckpointFiles::metadata() const {
  CheckpointMetadata all;
  for (const safetensors::Reader& file : files_) {
    all.insert(file.metadata().begin(), file.metadata().end());
  }
  return all;
}

bool CheckpointFiles::is_own() const {
  return std::ranges::all_of(files_, &safetensors::Reader::is_own);
}

void CheckpointFiles::fail(std::string_view cause) const {
  throw FileError(fmt::format("cannot read {}: {}", quote(path_), cause));
}

}  // namespace reprise
