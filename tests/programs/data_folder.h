#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/scratch_folder.h"

namespace reprise::test {

inline constexpr std::string_view kTrainImages = "train-images-idx3-ubyte";
inline constexpr std::string_view kTrainLabels = "train-labels-idx1-ubyte";
inline constexpr std::string_view kTestImages = "t10k-images-idx3-ubyte";
inline constexpr std::string_view kTestLabels = "t10k-labels-idx1-ubyte";

/// The labels 0 to 9, over and over.
[[nodiscard]] std::string cycling_labels(std::uint32_t count);

/// The bytes of an IDX file.
[[nodiscard]] std::string idx_file(const std::vector<std::uint32_t>& shape,
                                   std::string_view values);

/// The four files of a small dataset that is easy to learn. An image of 4 x 4 is dim noise but for
/// the pixel whose index is its label, and the labels cycle.
class DataFolder : public ScratchFolder {
 public:
  explicit DataFolder(std::uint32_t train_count = 50, std::uint32_t test_count = 20);

  /// Replaces the file `name` with `name`.gz.
  void gzip(std::string_view name) const;
};

}  // namespace reprise::test
