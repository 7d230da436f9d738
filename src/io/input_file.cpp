#include "io/input_file.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <limits>
#include <system_error>

#include "base/text.h"
#include "reprise/error.h"

namespace reprise {
namespace {

constexpr std::size_t kBufferBytes = 65'536;
constexpr int kGzipWindowBits = MAX_WBITS + 16;
// Deflate takes at least two bits for a match, and the longest is 258 bytes.
constexpr std::uint64_t kMostGzipRatio = 258 * 4;

}  // namespace

InputFile::InputFile(const std::filesystem::path& path)
    : path_(path.string()), buffer_(kBufferBytes), file_(std::fopen(path_.c_str(), "rbe")) {
  if (!file_) fail(std::generic_category().message(errno));
  gzipped_ = has_input() && unread_.size() >= 2 && unread_[0] == 0x1F && unread_[1] == 0x8B;
  if (!gzipped_) return;
  const int status = inflateInit2(&stream_, kGzipWindowBits);
  if (status != Z_OK) fail(zError(status));
}

InputFile::~InputFile() {
  if (gzipped_) inflateEnd(&stream_);
}

std::size_t InputFile::read(std::span<std::uint8_t> bytes) {
  std::size_t count = 0;
  while (count < bytes.size() && (has_input() || inside_member_)) {
    count += gzipped_ ? unpack_some(bytes.subspan(count)) : copy_some(bytes.subspan(count));
  }
  return count;
}

std::uint64_t InputFile::skip_rest() {
  std::array<std::uint8_t, 4096> discarded{};
  std::uint64_t total = 0;
  while (const std::size_t count = read(discarded)) total += count;
  return total;
}

std::uint64_t InputFile::most_bytes() const {
  constexpr std::uint64_t kUnknown = std::numeric_limits<std::uint64_t>::max();
  struct stat status{};
  // Some file systems give no size for a file that they make up as it is read.
  if (fstat(fileno(file_.get()), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) {
    return kUnknown;
  }
  const std::uint64_t ratio = gzipped_ ? kMostGzipRatio : 1;
  return std::min<std::uint64_t>(status.st_size, kUnknown / ratio) * ratio;
}

void InputFile::fail(std::string_view cause) const {
  throw FileError(fmt::format("cannot read {}: {}", quote(path_), cause));
}

bool InputFile::has_input() {
  if (unread_.empty()) {
    unread_ = std::span(buffer_).first(std::fread(buffer_.data(), 1, buffer_.size(), file_.get()));
    if (std::ferror(file_.get()) != 0) fail(std::generic_category().message(errno));
  }
  return !unread_.empty();
}

std::size_t InputFile::copy_some(std::span<std::uint8_t> bytes) {
  const std::size_t count = std::min(bytes.size(), unread_.size());
  std::ranges::copy(unread_.first(count), bytes.begin());
  unread_ = unread_.subspan(count);
  return count;
}

std::size_t InputFile::unpack_some(std::span<std::uint8_t> bytes) {
  const std::size_t room = std::min<std::size_t>(bytes.size(), std::numeric_limits<uInt>::max());
  stream_.next_in = unread_.data();
  stream_.avail_in = static_cast<uInt>(unread_.size());
  stream_.next_out = bytes.data();
  stream_.avail_out = static_cast<uInt>(room);
  const int status = inflate(&stream_, Z_NO_FLUSH);
  unread_ = unread_.last(stream_.avail_in);

  // With room for output, only a lack of input stops all progress.
  if (status == Z_BUF_ERROR) fail("its gzip stream is cut off");
  if (status == Z_DATA_ERROR) fail(fmt::format("its gzip stream is damaged ({})", stream_.msg));
  if (status != Z_OK && status != Z_STREAM_END) fail(zError(status));
  const std::size_t count = room - stream_.avail_out;
  inside_member_ = status == Z_OK;
  if (!inside_member_) inflateReset(&stream_);
  return count;
}

}  // namespace reprise
