#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/backend.h"
#include "reprise/stream.h"

namespace reprise {

/// The streams of one device, each made at its first use. Any thread may call any member.
class StreamSet {
 public:
  static constexpr int kMaxAlternates = 31;

  /// `backend` outlives this set.
  StreamSet(backend::Backend& backend, int alternate_count, std::weak_ptr<ErrorFlag> error_flag);

  [[nodiscard]] const Stream& compute();
  [[nodiscard]] const Stream& copy();
  [[nodiscard]] const Stream& communication();
  [[nodiscard]] const Stream& alternate(int index);
  [[nodiscard]] int alternate_count() const { return alternate_count_; }
  [[nodiscard]] Stream make();

  /// Blocks the host until every stream that exists is idle, those from `make` too.
  void wait();

 private:
  [[nodiscard]] const Stream& standing(std::size_t number);

  backend::Backend* backend_;
  std::weak_ptr<ErrorFlag> error_flag_;
  int alternate_count_;
  std::mutex mutex_;
  std::vector<std::optional<Stream>> standing_;  ///< By number. It is never resized.
  std::vector<std::weak_ptr<backend::Stream>> further_;
  std::uint64_t further_count_ = 0;  ///< Ever made.
};

}  // namespace reprise
