#include "tests/programs/data_folder.h"

#include <zlib.h>

#include <filesystem>
#include <random>

namespace reprise::test {
namespace {

constexpr std::uint32_t kSide = 4;

std::string images_file(std::uint32_t count) {
  std::mt19937 engine(count);
  std::string pixels;
  for (const char label : cycling_labels(count)) {
    std::string image(std::size_t{kSide} * kSide, '\0');
    for (char& pixel : image) pixel = static_cast<char>(engine() % 32);
    image.at(static_cast<unsigned char>(label)) = '\xff';
    pixels += image;
  }
  return idx_file({count, kSide, kSide}, pixels);
}

}  // namespace

std::string cycling_labels(std::uint32_t count) {
  std::string labels;
  for (std::uint32_t index = 0; index < count; ++index) labels += static_cast<char>(index % 10);
  return labels;
}

std::string idx_file(const std::vector<std::uint32_t>& shape, std::string_view values) {
  std::string bytes{'\0', '\0', '\x08', static_cast<char>(shape.size())};
  for (const std::uint32_t size : shape) {
    for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(size >> shift);
  }
  return bytes.append(values);
}

DataFolder::DataFolder(std::uint32_t train_count, std::uint32_t test_count) {
  write_file(*this / kTrainImages, images_file(train_count));
  write_file(*this / kTrainLabels, idx_file({train_count}, cycling_labels(train_count)));
  write_file(*this / kTestImages, images_file(test_count));
  write_file(*this / kTestLabels, idx_file({test_count}, cycling_labels(test_count)));
}

void DataFolder::gzip(std::string_view name) const {
  const std::filesystem::path plain = *this / name;
  const std::string bytes = read_file(plain);
  gzFile packed = gzopen((plain.string() + ".gz").c_str(), "wb");
  EXPECT_EQ(gzfwrite(bytes.data(), 1, bytes.size(), packed), bytes.size());
  EXPECT_EQ(gzclose(packed), Z_OK);
  std::filesystem::remove(plain);
}

}  // namespace reprise::test
