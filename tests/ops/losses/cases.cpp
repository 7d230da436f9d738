#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "reprise/ops/losses.h"

namespace reprise::test {
namespace {

double negative_log_softmax(std::span<const double> logits, std::size_t label, double smoothing) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - logits[label]);
  const double average =
      std::accumulate(logits.begin(), logits.end(), 0.0) / static_cast<double>(logits.size());
  return std::log(total) + smoothing * (logits[label] - average);
}

double hit(std::span<const double> logits, std::size_t label, double /*smoothing*/) {
  return &*std::ranges::max_element(logits) == &logits[label] ? 1 : 0;
}

Array scored(Ref x, decltype(&hit) score, const CrossEntropyOptions& options = {}) {
  const std::size_t classes = x[0].shape[1];
  double counted = 0;
  const Array scores = tabulate(x[1].shape, [&](At row) {
    if (x[1][row] == static_cast<double>(options.ignore_index)) return 0.0;
    ++counted;
    return score(std::span(x[0].values).subspan(row[0] * classes, classes),
                 static_cast<std::size_t>(x[1][row]), options.label_smoothing);
  });
  const double total = std::accumulate(scores.values.begin(), scores.values.end(), 0.0);
  if (options.reduction == Reduction::none) return {scores.shape, scores.values};
  return {{}, {options.reduction == Reduction::mean ? total / counted : total}};
}

std::vector<Input> logits_and_labels(std::int64_t rows, std::int64_t classes, DType dtype) {
  return {{{rows, classes}, -4, 4}, {{rows}, 0, static_cast<double>(classes), dtype}};
}

OpCase loss_of(std::string name, std::int64_t rows, std::int64_t classes,
               DType labels = DType::int32) {
  return {std::move(name), logits_and_labels(rows, classes, labels),
          [](In x) { return cross_entropy(x[0], x[1]); },
          [](Ref x) { return scored(x, negative_log_softmax); }};
}

// About a third of the labels are the ignored 1.
OpCase loss_with(std::string name, std::int64_t rows, std::int64_t classes, Reduction reduction,
                 double smoothing) {
  const CrossEntropyOptions options{1, smoothing, reduction};
  return {std::move(name),
          {{{rows, classes}, -4, 4}, {{rows}, 0, 3, DType::int64}},
          [=](In x) { return cross_entropy(x[0], x[1], options); },
          [=](Ref x) { return scored(x, negative_log_softmax, options); }};
}

OpCase accuracy_of(std::string name, std::int64_t rows, std::int64_t classes) {
  return {std::move(name), logits_and_labels(rows, classes, DType::int64),
          [](In x) { return accuracy(x[0], x[1]); }, [](Ref x) { return scored(x, hit); }, false};
}

std::vector<OpCase> cases() {
  // clang-format off
  return {
      loss_of("cross_entropy", 131, 10),
      loss_of("cross_entropy of packs", 5, 16, DType::int64),
      loss_of("cross_entropy of many rows", 701, 56),
      loss_of("cross_entropy of middling rows", 9, 264),
      loss_of("cross_entropy of long rows", 3, 8200),
      loss_of("cross_entropy of ragged rows", 701, 263),
      loss_of("cross_entropy of long ragged rows", 9, 8201),
      loss_of("cross_entropy of one class", 3, 1),
      loss_of("cross_entropy of no rows", 0, 4),
      loss_with("mean with ignored rows", 19, 10, Reduction::mean, 0),
      loss_with("smoothed mean of many rows", 1101, 9, Reduction::mean, 0.1),
      loss_with("smoothed mean of long rows", 9, 2056, Reduction::mean, 0.3),
      loss_with("sum of losses", 12, 16, Reduction::sum, 0),
      loss_with("smoothed sum of many rows", 1101, 9, Reduction::sum, 1),
      loss_with("loss of each row", 19, 10, Reduction::none, 0.1),
      loss_with("loss of each long row", 9, 2056, Reduction::none, 0),
      loss_with("loss of each ragged row", 37, 261, Reduction::none, 0.2),
      loss_with("smoothed sum of long ragged rows", 19, 2059, Reduction::sum, 0.3),
      loss_with("loss of each of no rows", 0, 4, Reduction::none, 0),
      accuracy_of("accuracy", 131, 3),
      accuracy_of("accuracy of many rows", 4201, 16),
      accuracy_of("accuracy of ragged rows", 2101, 257),
      accuracy_of("accuracy of no rows", 0, 4),
  };
  // clang-format on
}

REPRISE_OP_CASES(Losses, cases);

}  // namespace
}  // namespace reprise::test
