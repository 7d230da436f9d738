#include "collective/collectives.h"

#include <fmt/format.h>

#include <array>
#include <numeric>
#include <utility>

#include "base/strides.h"
#include "collective/message.h"
#include "record/issue.h"
#include "record/recording.h"
#include "reprise/error.h"
#include "tensor/history.h"

namespace reprise {
namespace collective {
namespace {

using runtime::Call;

// The one communicator of a recorded step.
struct GroupOfStep {
  explicit GroupOfStep(const Group* first) : group(first) {}

  const Group* group;
};

// One call of a public collective, which sends one message or several.
class Sender {
 public:
  Sender(const Communicator& ranks, Kind kind, SourceLine where)
      : group_(ranks.impl()), call_(to_string(kind), ranks.device(), where), pattern_{kind} {}

  [[nodiscard]] const Call& call() const { return call_; }

  void combine_by(Combination combination) { pattern_.combination = combination; }
  void send_from(int root) { pattern_.root = root; }
  void announce_bad_index() { has_bad_index_ = true; }

  void check(const Tensor& x, std::size_t index = 0) const {
    if (!x.defined()) call_.reject(fmt::format("tensor {} is undefined", index));
    if (x.device() != call_.device()) {
      call_.reject(fmt::format("tensor {} is not on the communicator's device", index));
    }
    if (!fills_extent(x.layout())) {
      call_.reject(fmt::format("tensor {} is {}, whose elements leave gaps or repeat: copy it",
                               index, to_string(x.layout())));
    }
    if (reduces() && x.dtype() == DType::boolean && pattern_.combination == Combination::sum) {
      call_.reject("bools have no sum: combine them by max or min");
    }
  }

  void check_row_major(const Tensor& x) const {
    check(x);
    if (x.layout().is_dense()) return;
    call_.reject(fmt::format("{} is not row-major: copy it", to_string(x.layout())));
  }

  /// Whether the message that `add` is filling can take `x` too.
  [[nodiscard]] bool has_room(const Tensor& x, std::size_t bucket_bytes) const {
    return x.dtype() == pattern_.dtype &&
           (bytes_ == 0 || bytes_ + x.layout().extent_bytes() <= bucket_bytes);
  }

  /// What that message has so far takes up no room.
  void discount() { bytes_ = 0; }

  void add(const Tensor& from, const Tensor& to, std::size_t index = 0) {
    const auto count = static_cast<std::size_t>(
        std::min(from.layout().element_count(), to.layout().element_count()));
    description_ += fmt::format("{} of tensor {}, {}{}\n", to_string(pattern_.kind), index,
                                to_string(from.layout()), settings());
    if (count == 0) return;
    pattern_.dtype = from.dtype();
    counts_.push_back(count);
    bytes_ += count * size_bytes(from.dtype());
    inputs_.push_back(from);
    outputs_.push_back(to);
  }

  void send() {
    if (counts_.empty()) return;
    const auto message =
        std::make_shared<Message>(group_, pattern_, std::exchange(counts_, {}),
                                  std::exchange(description_, {}) + "the end of a message\n");
    call_.guard([&] { take_turn(*message); });
    call_.apply_in_place(message, std::exchange(inputs_, {}), std::exchange(outputs_, {}));
    if (runtime::Recording::current() == nullptr) group_->note_launch();
    bytes_ = 0;
  }

  /// Makes it an error to ask for a gradient through `results`.
  void bar_gradients(std::span<const Tensor> inputs, std::span<Tensor> results) const {
    runtime::remember(to_string(pattern_.kind), call_.label(), inputs, results, {});
  }

  /// All of a call that has one input and one new output.
  [[nodiscard]] Tensor apply(const Tensor& x, const Layout& layout) {
    Tensor result = call_.allocate(layout);
    add(x, result);
    send();
    bar_gradients({&x, 1}, {&result, 1});
    return result;
  }

 private:
  [[nodiscard]] bool reduces() const {
    return pattern_.kind == Kind::all_reduce || pattern_.kind == Kind::reduce_scatter;
  }

  [[nodiscard]] std::string settings() const {
    if (pattern_.kind == Kind::broadcast) return fmt::format(", from rank {}", pattern_.root);
    constexpr std::array kNames{", by sum", ", by max", ", by min"};
    return reduces() ? kNames.at(static_cast<std::size_t>(pattern_.combination)) : "";
  }

  void take_turn(const Message& message) {
    runtime::Recording* const recording = runtime::Recording::current();
    if (recording == nullptr) {
      RecordingMark::refuse("a collective inside a capturable closure");
      group_->meet({"a collective", message.description()}, has_bad_index_);
      return;
    }
    const Group* const own = group_.get();
    if (recording->attachments().get<GroupOfStep>(own).group != own) {
      throw InvalidArgument(
          "the step has collectives of another communicator, and can use only one");
    }
    outputs_.push_back(group_->token());
  }

  std::shared_ptr<Group> group_;
  Call call_;
  Pattern pattern_;
  Counts counts_;
  std::size_t bytes_ = 0;
  bool has_bad_index_ = false;
  std::string description_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

}  // namespace

std::vector<Tensor> all_reduce_in_order(const Communicator& ranks, std::span<const Tensor> tensors,
                                        const Itinerary& itinerary, const AllReduceOptions& options,
                                        SourceLine where) {
  Sender sender(ranks, Kind::all_reduce, where);
  sender.combine_by(options.combination);
  if (itinerary.has_bad_index) sender.announce_bad_index();
  std::vector<Tensor> results;
  results.reserve(tensors.size());
  for (const Tensor& x : tensors) {
    sender.check(x, results.size());
    results.push_back(sender.call().allocate(x.layout()));
  }
  for (std::size_t added = 0; const std::size_t index : itinerary.order) {
    if (!sender.has_room(tensors[index], options.bucket_bytes)) sender.send();
    sender.add(tensors[index], results[index], index);
    if (++added <= itinerary.riders) sender.discount();
  }
  sender.send();
  sender.bar_gradients(tensors, results);
  return results;
}

}  // namespace collective

using collective::Kind;
using collective::Sender;

Tensor all_reduce(const Communicator& ranks, const Tensor& x, Combination combination,
                  SourceLine where) {
  return all_reduce(ranks, std::vector{x}, {.combination = combination}, where).front();
}

std::vector<Tensor> all_reduce(const Communicator& ranks, const std::vector<Tensor>& tensors,
                               const AllReduceOptions& options, SourceLine where) {
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  return collective::all_reduce_in_order(ranks, tensors, {.order = std::move(order)}, options,
                                         where);
}

void broadcast(const Communicator& ranks, const Tensor& x, int root, SourceLine where) {
  Sender sender(ranks, Kind::broadcast, where);
  sender.check(x);
  if (root < 0 || root >= ranks.size()) {
    sender.call().reject(
        fmt::format("there is no rank {}: the last is {}", root, ranks.size() - 1));
  }
  sender.send_from(root);
  sender.add(x, x);
  sender.send();
}

Tensor all_gather(const Communicator& ranks, const Tensor& x, SourceLine where) {
  Sender sender(ranks, Kind::all_gather, where);
  sender.check_row_major(x);
  std::vector<std::int64_t> sizes{ranks.size()};
  for (const std::int64_t size : x.shape()) sizes.push_back(size);
  return sender.apply(x,
                      sender.call().guard([&] { return Layout::dense(Shape(sizes), x.dtype()); }));
}

Tensor reduce_scatter(const Communicator& ranks, const Tensor& x, Combination combination,
                      SourceLine where) {
  Sender sender(ranks, Kind::reduce_scatter, where);
  sender.combine_by(combination);
  sender.check_row_major(x);
  if (x.shape().rank() == 0 || x.shape()[0] != ranks.size()) {
    sender.call().reject(fmt::format("the first axis of {} must count the {} ranks",
                                     to_string(x.shape()), ranks.size()));
  }
  const std::span<const std::int64_t> sizes(x.shape().begin(), x.shape().end());
  return sender.apply(x, Layout::dense(Shape(sizes.subspan(1)), x.dtype()));
}

}  // namespace reprise
