#include "ops/matmul/einsum_equation.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/text.h"

namespace reprise::ops {
namespace {

constexpr std::string_view kEllipsis = "...";
constexpr std::string_view kArrow = "->";
constexpr std::string_view kEllipsisLabels = "76543210";
static_assert(kEllipsisLabels.size() == Dims::kMaxRank);
// In the order of a result that is not stated.
constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The labels of one tensor, as they are written.
struct Subscripts {
  std::string letters;
  std::optional<std::size_t> ellipsis;  ///< Its place among them.

  Subscripts(const runtime::Call& call, std::string_view text) : letters(text) {
    if (const std::size_t place = text.find(kEllipsis); place != std::string_view::npos) {
      ellipsis = place;
      letters.erase(place, kEllipsis.size());
    }
    if (letters.find_first_not_of(kLetters) != std::string::npos) {
      call.reject(fmt::format("labels are letters and at most one ..., not {}", quote(text)));
    }
  }

  [[nodiscard]] std::string labels(std::size_t ellipsis_axes) const {
    if (!ellipsis) return letters;
    return std::string(letters).insert(*ellipsis,
                                       kEllipsisLabels.substr(Dims::kMaxRank - ellipsis_axes));
  }
};

}  // namespace

EinsumEquation EinsumEquation::parse(const runtime::Call& call, std::string_view text,
                                     std::span<const Tensor> operands) {
  std::string compact(text);
  std::erase(compact, ' ');
  const std::size_t arrow = compact.find(kArrow);
  std::string_view left = std::string_view(compact).substr(0, arrow);
  if (const auto named = std::ranges::count(left, ',') + 1; named != std::ssize(operands)) {
    call.reject(
        fmt::format("{} has {} operands, but {} were given", quote(text), named, operands.size()));
  }

  EinsumEquation equation;
  std::string used;
  std::size_t ellipsis_axes = 0;
  for (const Tensor& operand : operands) {
    const std::string_view written = left.substr(0, left.find(','));
    left.remove_prefix(std::min(written.size() + 1, left.size()));
    const Subscripts own(call, written);
    const auto rank = static_cast<std::size_t>(operand.shape().rank());
    if (own.ellipsis ? rank < own.letters.size() : rank != own.letters.size()) {
      call.reject(fmt::format("{} does not label the axes of operand {}, which is {}",
                              quote(written), equation.operands.size(),
                              to_string(operand.shape())));
    }
    equation.operands.push_back(own.labels(rank - own.letters.size()));
    ellipsis_axes = std::max(ellipsis_axes, rank - own.letters.size());
    used += own.letters;
  }

  Subscripts result(call, arrow == std::string::npos ? std::string(kEllipsis)
                                                     : compact.substr(arrow + kArrow.size()));
  for (const char letter : kLetters) {
    const auto uses = std::ranges::count(used, letter);
    if (arrow == std::string::npos && uses == 1) result.letters += letter;
    const auto named = std::ranges::count(result.letters, letter);
    if (named > 1) call.reject(fmt::format("the result has the label {} twice", letter));
    if (named > uses) call.reject(fmt::format("no operand has the result's label {}", letter));
  }
  equation.result = result.labels(ellipsis_axes);
  return equation;
}

}  // namespace reprise::ops
