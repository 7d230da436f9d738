#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "record/recording.h"

namespace reprise::runtime {

/// All that tells one recording of a body from another. Names and lines do not.
class Fingerprint {
 public:
  struct Difference {
    std::string what;  ///< With the first node that differs, and its line.
    std::string_view remedy;
  };

  Fingerprint() = default;
  explicit Fingerprint(const RecordedStep& step);

  /// How `later`, the fingerprint of `step`, differs. The tensors of both must still be there.
  [[nodiscard]] std::optional<Difference> compare(const Fingerprint& later,
                                                  const RecordedStep& step,
                                                  const Device& device) const;

  /// `Op::adopt` for each op, from a recording that does not differ.
  [[nodiscard]] bool adopt(const Fingerprint& later) const;

 private:
  struct Node {
    std::shared_ptr<const Op> op;
    std::uint64_t operands = 0;  // A hash, with buffers numbered in the order of their first use.
    SourceLine where;
  };

  struct Memory {
    std::span<std::byte> bytes;
    std::size_t first_node = 0;
    bool is_host_constant = false;  // The body borrowed it, and only reads it.
  };

  std::vector<Node> nodes_;
  std::vector<Memory> fixed_;  // In the order of their first use.
  std::uint64_t outputs_ = 0;
};

}  // namespace reprise::runtime
