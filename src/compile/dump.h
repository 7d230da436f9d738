#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace reprise::runtime {

/// The listings of one step on its way through the pipeline, if $REPRISE_DUMP names a folder. They
/// are numbered files in a new folder there, "step-1" or the next number that is free.
class Dump {
 public:
  /// Throws `FileError`, as `add` does.
  Dump();

  [[nodiscard]] bool is_wanted() const { return !folder_.empty(); }
  void add(std::string_view name, const std::string& listing);

 private:
  std::filesystem::path folder_;
  int count_ = 0;
};

}  // namespace reprise::runtime
