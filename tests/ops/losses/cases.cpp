#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "reprise/ops/losses.h"

namespace reprise::test {
namespace {

using Score = double (*)(std::span<const double> logits, std::size_t label);

double negative_log_softmax(std::span<const double> logits, std::size_t label) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - logits[label]);
  return std::log(total);
}

double hit(std::span<const double> logits, std::size_t label) {
  return &*std::ranges::max_element(logits) == &logits[label] ? 1 : 0;
}

Array mean_score(Ref x, Score score) {
  const std::size_t classes = x[0].shape[1];
  double total = 0;
  for (std::size_t row = 0; const double label : x[1].values) {
    total += score(std::span(x[0].values).subspan(row++ * classes, classes),
                   static_cast<std::size_t>(label));
  }
  return {{}, {total / static_cast<double>(x[1].values.size())}};
}

std::vector<Input> logits_and_labels(std::int64_t rows, std::int64_t classes, DType dtype) {
  return {{{rows, classes}, -4, 4}, {{rows}, 0, static_cast<double>(classes), dtype}};
}

OpCase loss_of(std::string name, std::int64_t rows, std::int64_t classes,
               DType labels = DType::int32) {
  return {std::move(name), logits_and_labels(rows, classes, labels),
          [](In x) { return cross_entropy(x[0], x[1]); },
          [](Ref x) { return mean_score(x, negative_log_softmax); }};
}

OpCase accuracy_of(std::string name, std::int64_t rows, std::int64_t classes) {
  return {std::move(name), logits_and_labels(rows, classes, DType::int64),
          [](In x) { return accuracy(x[0], x[1]); }, [](Ref x) { return mean_score(x, hit); },
          false};
}

std::vector<OpCase> cases() {
  // clang-format off
  return {
      loss_of("cross_entropy", 131, 10),
      loss_of("cross_entropy of packs", 5, 16, DType::int64),
      loss_of("cross_entropy of many rows", 701, 56),
      loss_of("cross_entropy of middling rows", 9, 264),
      loss_of("cross_entropy of long rows", 3, 8200),
      loss_of("cross_entropy of one class", 3, 1),
      loss_of("cross_entropy of no rows", 0, 4),
      accuracy_of("accuracy", 131, 3),
      accuracy_of("accuracy of many rows", 4201, 16),
      accuracy_of("accuracy of no rows", 0, 4),
  };
  // clang-format on
}

REPRISE_OP_CASES(Losses, cases);

}  // namespace
}  // namespace reprise::test
