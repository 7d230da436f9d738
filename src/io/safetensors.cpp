#include "io/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <map>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/json_tree.h"
#include "base/layout.h"
#include "base/likely_format.h"
#include "base/text.h"
#include "reprise/error.h"

namespace reprise::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are copied as they lie");

using Json = nlohmann::json;

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // The limit of the format's own reader.
constexpr std::size_t kMaxDepth = 8;                    // The format itself needs 3.
constexpr std::size_t kMaxListLength = 64;
constexpr const char* kMetadataKey = "__metadata__";
constexpr const char* kFormatKey = "format";
constexpr const char* kVersionKey = "reprise.version";
constexpr std::uint64_t kVersion = 1;

constexpr std::array<std::pair<DType, std::string_view>, 7> kDTypeNames{{{DType::float32, "F32"},
                                                                         {DType::bfloat16, "BF16"},
                                                                         {DType::float16, "F16"},
                                                                         {DType::int32, "I32"},
                                                                         {DType::int64, "I64"},
                                                                         {DType::uint8, "U8"},
                                                                         {DType::boolean, "BOOL"}}};

// Long or deep lists would take many times the header's size.
class HeaderBuilder final : public JsonTreeBuilder {
 public:
  HeaderBuilder(const Reader& file, Json& root) : JsonTreeBuilder(root, kMaxDepth), file_(&file) {}

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    file_->fail(fmt::format("its header is not valid JSON, at byte {} of it", position));
  }

 private:
  void admit(const Json* list) override {
    if (list != nullptr && list->size() == kMaxListLength) {
      file_->fail(fmt::format("its header has a list of more than {} items", kMaxListLength));
    }
  }

  void refuse_repeated_key(const std::string& name) const override {
    file_->fail(fmt::format("its header has the key {} twice", quote(name)));
  }

  void refuse_depth() const override {
    file_->fail(fmt::format("its header is nested more than {} deep", kMaxDepth));
  }

  const Reader* file_;
};

[[noreturn]] void refuse_other_format(const Reader& file, std::string_view start) {
  if (start.empty()) file.fail("it is empty");
  const std::string_view format = likely_format(start);
  std::string_view advice;
  if (format == "a zip archive" || format == "a Python pickle") {
    advice = ", as torch.save writes (convert it with safetensors.torch.save_file)";
  } else if (format == "a Git LFS pointer") {
    advice = " (fetch the file itself with git lfs pull)";
  } else if (format == "JSON text") {
    advice = " (the name of an index of shards ends in .index.json)";
  }
  file.fail(fmt::format("it is not a safetensors file{}{}{}; it starts with {}",
                        format.empty() ? "" : " and looks like ", format, advice, quote(start)));
}

CheckpointMetadata parse_metadata(const Reader& file, const Json& header) {
  const auto found = header.find(kMetadataKey);
  if (found == header.end() || found->is_null()) return {};
  if (!found->is_object()) file.fail("its metadata is not an object");
  CheckpointMetadata metadata;
  for (const auto& [key, value] : found->get_ref<const Json::object_t&>()) {
    if (!value.is_string()) file.fail(fmt::format("its metadata {} is not a string", quote(key)));
    metadata.emplace(key, value.get<std::string>());
  }
  return metadata;
}

void check_version(const Reader& file, std::string_view text) {
  std::uint64_t version = 0;
  const char* const end = std::to_address(text.end());
  const std::from_chars_result parsed =
      std::from_chars(std::to_address(text.begin()), end, version);
  if (parsed.ptr != end || version == 0) {
    file.fail(fmt::format("its {} is {}, which is not a version", kVersionKey, quote(text)));
  }
  if (version > kVersion) {
    file.fail(
        fmt::format("a newer Reprise wrote it in version {} of the format, and this one "
                    "reads up to version {}",
                    version, kVersion));
  }
}

std::optional<std::vector<std::int64_t>> sizes_in(const Json& entry, const char* key) {
  const auto found = entry.find(key);
  if (found == entry.end() || !found->is_array()) return std::nullopt;
  std::vector<std::int64_t> sizes;
  for (const Json& size : *found) {
    if (!size.is_number_unsigned() || size.get<std::uint64_t>() >= kSizeLimitBytes) {
      return std::nullopt;
    }
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

// Zero for a dtype that is never read, and so may have any size.
std::uint64_t element_bytes(std::string_view name) {
  if (const std::optional<DType> dtype = dtype_named(name)) return size_bytes(*dtype);
  return name == kFloat64 ? sizeof(double) : 0;
}

Entry parse_entry(const Reader& file, const std::string& name, const Json& json) {
  const auto fail = [&](std::string_view problem) {
    file.fail(fmt::format("its tensor {} {}", quote(name), problem));
  };
  const auto dtype = json.find("dtype");
  if (dtype == json.end() || !dtype->is_string()) fail("has no \"dtype\" string");
  auto shape = sizes_in(json, "shape");
  if (!shape) fail("has no \"shape\" of whole numbers from 0 to below 2^62");
  const auto offsets = sizes_in(json, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    fail("has no \"data_offsets\" of a first byte and an end, in that order and below 2^62");
  }
  Entry entry{.dtype = dtype->get<std::string>(),
              .shape = std::move(*shape),
              .begin = static_cast<std::uint64_t>(offsets->front()),
              .end = static_cast<std::uint64_t>(offsets->back())};

  std::uint64_t bytes = element_bytes(entry.dtype);
  if (bytes == 0) return entry;
  // An empty axis does not excuse the others, whose product is still a stride.
  for (const std::uint64_t size : entry.shape) {
    if (size == 0) continue;
    if (bytes > (kSizeLimitBytes - 1) / size) {
      fail(fmt::format("has the shape {}, of 2^62 bytes or more", entry.shape));
    }
    bytes *= size;
  }
  if (std::ranges::count(entry.shape, 0) > 0) bytes = 0;
  if (bytes != entry.end - entry.begin) {
    fail(fmt::format("needs {} bytes as {}{}, and its offsets span {}", bytes, entry.dtype,
                     entry.shape, entry.end - entry.begin));
  }
  return entry;
}

void check_offsets(const Reader& file, const Entries& entries, std::uint64_t data_bytes) {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> ranges;
  for (const auto& [name, entry] : entries) ranges.emplace_back(entry.begin, entry.end, name);
  std::ranges::sort(ranges);
  std::uint64_t covered = 0;
  std::string_view previous;
  for (const auto& [begin, end, name] : ranges) {
    if (begin < covered) {
      file.fail(fmt::format("its tensors {} and {} overlap", quote(previous), quote(name)));
    }
    if (end > data_bytes) {
      file.fail(
          fmt::format("it is cut off: its tensor {} ends at byte {} of the data, and it has {}",
                      quote(name), end, data_bytes));
    }
    if (begin > covered) {
      file.fail(
          fmt::format("it has {} unused bytes before its tensor {}", begin - covered, quote(name)));
    }
    covered = end;
    previous = name;
  }
  if (covered < data_bytes) {
    file.fail(fmt::format("it is too long: its tensors need {} bytes of data, and it has {}",
                          covered, data_bytes));
  }
}

std::string encode_string(std::string_view role, const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    throw InvalidArgument(fmt::format("{} {} is not UTF-8", role, quote(text)));
  }
}

// With no tree: see `JsonTree`. The values are JSON already.
std::string encode_object(std::string_view key_role,
                          const std::map<std::string, std::string>& members) {
  std::string text = "{";
  for (const auto& [key, value] : members) {
    text += fmt::format("{}{}:{}", text.size() > 1 ? "," : "", encode_string(key_role, key), value);
  }
  return text + '}';
}

}  // namespace

std::string_view name_of(DType dtype) {
  return std::ranges::find(kDTypeNames, dtype, &std::pair<DType, std::string_view>::first)->second;
}

std::optional<DType> dtype_named(std::string_view name) {
  for (const auto& [dtype, its_name] : kDTypeNames) {
    if (its_name == name) return dtype;
  }
  return std::nullopt;
}

std::string encode_header(const Entries& entries, const CheckpointMetadata& metadata) {
  // Hugging Face's loaders look at "format", and "pt" stands for PyTorch's order of axes.
  std::map<std::string, std::string> notes{{kFormatKey, R"("pt")"},
                                           {kVersionKey, fmt::format(R"("{}")", kVersion)}};
  for (const auto& [key, value] : metadata) {
    if (!notes.emplace(key, encode_string("the metadata value", value)).second) {
      throw InvalidArgument(fmt::format("the metadata key {} belongs to the file", quote(key)));
    }
  }
  std::map<std::string, std::string> header{
      {kMetadataKey, encode_object("the metadata key", notes)}};
  for (const auto& [name, entry] : entries) {
    if (name == kMetadataKey) {
      throw InvalidArgument(fmt::format("the name {} belongs to the file", quote(name)));
    }
    header[name] =
        fmt::format(R"({{"data_offsets":[{},{}],"dtype":{},"shape":[{}]}})", entry.begin, entry.end,
                    encode_string("the dtype", entry.dtype), fmt::join(entry.shape, ","));
  }
  std::string text = std::string(kLengthBytes, '\0') + encode_object("the name", header);
  text.resize(align_up(text.size(), kLengthBytes), ' ');
  const std::uint64_t length = text.size() - kLengthBytes;
  if (length > kMaxHeaderBytes) {
    throw InvalidArgument(fmt::format("the names and metadata take {} bytes, and a file holds {}",
                                      length, kMaxHeaderBytes));
  }
  std::memcpy(text.data(), &length, kLengthBytes);
  return text;
}

Reader::Reader(const std::filesystem::path& path)
    : path_(path.string()), file_(std::fopen(path_.c_str(), "rbe")) {
  // Asking by path could describe a newer file, which a save has just renamed over this one.
  struct stat status{};
  if (!file_ || fstat(fileno(file_.get()), &status) != 0) {
    fail(std::generic_category().message(errno));
  }
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
  const auto file_bytes = static_cast<std::uint64_t>(status.st_size);

  const std::string text = read_header(file_bytes);
  data_start_ = kLengthBytes + text.size();
  JsonTree tree;
  HeaderBuilder builder(*this, tree.root());
  Json::sax_parse(text, &builder);
  // The parser takes a zero byte for the end, and never sees what follows.
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    fail(fmt::format("its header is not valid JSON, at byte {} of it", zero + 1));
  }
  const Json& header = tree.root();

  // The version comes first, as a newer one may describe its tensors in another way.
  metadata_ = parse_metadata(*this, header);
  is_own_ = metadata_.contains(kVersionKey);
  if (const auto version = metadata_.extract(kVersionKey)) check_version(*this, version.mapped());
  metadata_.erase(kFormatKey);
  for (const auto& [name, json] : header.get_ref<const Json::object_t&>()) {
    if (name != kMetadataKey) entries_.emplace(name, parse_entry(*this, name, json));
  }
  check_offsets(*this, entries_, file_bytes - data_start_);
}

std::string Reader::read_header(std::uint64_t file_bytes) const {
  std::string start(std::min<std::uint64_t>(file_bytes, 32), '\0');
  read_at(0, std::as_writable_bytes(std::span(start)));
  if (start.size() <= kLengthBytes || start[kLengthBytes] != '{') refuse_other_format(*this, start);

  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) {
    // Only now: a sound length may well begin with the bytes that mark another format.
    if (!likely_format(start).empty()) refuse_other_format(*this, start);
    fail(fmt::format("its header claims {} bytes, and the limit is {}", length, kMaxHeaderBytes));
  }
  if (length > file_bytes - kLengthBytes) {
    fail(fmt::format("it is cut off: its header needs {} bytes, and it has {}", length,
                     file_bytes - kLengthBytes));
  }
  std::string text(length, '\0');
  read_at(kLengthBytes, std::as_writable_bytes(std::span(text)));
  return text;
}

void Reader::read(const Entry& entry, std::uint64_t offset, std::span<std::byte> bytes) const {
  read_at(data_start_ + entry.begin + offset, bytes);
}

void Reader::read_at(std::uint64_t position, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pread(fileno(file_.get()), bytes.data(), bytes.size(), static_cast<off_t>(position));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(std::generic_category().message(errno));
    if (count == 0) fail("it was cut off while it was being read");
    position += count;
    bytes = bytes.subspan(count);
  }
}

void Reader::fail(std::string_view cause) const {
  throw FileError(fmt::format("cannot read {}: {}", quote(path_), cause));
}

}  // namespace reprise::safetensors
