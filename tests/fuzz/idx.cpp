#include "reprise/idx.h"

#include <zlib.h>

#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

namespace fs = std::filesystem;

std::string plain_file(const IdxArray& array) {
  std::string bytes{'\0', '\0', '\x08', static_cast<char>(array.shape.rank())};
  for (const std::uint64_t size : array.shape) {
    for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(size >> shift);
  }
  return bytes.append(array.values.begin(), array.values.end());
}

std::string gzip_member(std::string bytes) {
  constexpr int kGzipWindowBits = 9 + 16;  // A small window is quick to set up.
  z_stream stream{};
  require(deflateInit2(&stream, 1, Z_DEFLATED, kGzipWindowBits, 1, Z_DEFAULT_STRATEGY) == Z_OK,
          "zlib starts");
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  const int status = deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  require(status == Z_STREAM_END, "zlib packs");
  return packed;
}

std::string gzipped(std::string_view bytes) {
  const std::size_t cut = bytes.size() / 3;
  return gzip_member(std::string(bytes.substr(0, cut))) +
         gzip_member(std::string(bytes.substr(cut)));
}

std::vector<std::string> seeds(const fs::path& /*scratch*/) {
  std::vector<std::string> files;
  for (const IdxArray& array :
       {IdxArray{{}, {7}}, IdxArray{{0, 28}, {}}, IdxArray{{2, 3}, {1, 2, 3, 4, 5, 6}},
        IdxArray{{1, 1, 1, 1, 1, 1, 1, 2}, {8, 9}}}) {
    files.push_back(plain_file(array));
    files.push_back(gzipped(files.back()));
  }
  // More than the reader takes at first.
  files.push_back(gzipped(plain_file({{300, 256}, std::vector<std::uint8_t>(300 * 256)})));
  return files;
}

bool accepts(std::string_view bytes, const fs::path& scratch) {
  const fs::path path = scratch / "input.idx";
  const std::optional<IdxArray> array = read_or_refuse(path, bytes, read_idx);
  if (array) {
    require(Layout::dense(array->shape, DType::uint8).element_count() == std::ssize(array->values),
            "an array has as many values as its shape says");
  }
  if (bytes.starts_with("\x1f\x8b")) return array.has_value();

  // No change of bytes keeps gzip's checksum right, so every plain input is also tried packed.
  const std::optional<IdxArray> unpacked = read_or_refuse(path, gzipped(bytes), read_idx);
  require(array.has_value() == unpacked.has_value(), "gzip makes no difference");
  if (!array) return false;
  require(plain_file(*array) == bytes && plain_file(*unpacked) == bytes,
          "an array is all that its file holds");
  return true;
}

}  // namespace

Target idx_target() {
  return {.seeds = seeds, .accepts = accepts};
}

}  // namespace reprise::fuzz
