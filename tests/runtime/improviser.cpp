#include "tests/runtime/improviser.h"

#include <algorithm>
#include <random>

#include "reprise/ops.h"
#include "reprise/random.h"
#include "tests/runtime/fixtures.h"

namespace reprise::test {
namespace {

constexpr std::int64_t kFewestNodes = 10;
// The last move may go three nodes too far, the draws share one, and two results may need a copy.
constexpr std::int64_t kMostNodes = 200 - 6;

void exec_swap(const Tensor& a, const Tensor& b, bool capturable) {
  const std::size_t bytes = a.layout().extent_bytes();
  a.device().exec("swap", {.writes = {a, b}, .capturable = capturable, .scratch_bytes = bytes},
                  [a, b, bytes](Context& context) {
                    void* const spare = context.scratch().data();
                    enqueue_copy(context, spare, context.write<void>(a), bytes);
                    enqueue_copy(context, context.write<void>(a), context.write<void>(b), bytes);
                    enqueue_copy(context, context.write<void>(b), spare, bytes);
                  });
}

// No call has two arguments that draw a number, since compilers differ in which comes first.
class Improviser {
 public:
  Improviser(std::uint32_t seed, const std::vector<Tensor>& blocks)
      : random_(seed),
        side_(blocks.front().shape()[0]),
        given_count_(std::ssize(blocks)),
        blocks_(blocks),
        unread_(blocks.size()) {}

  std::vector<Tensor> play() && {
    const std::int64_t wanted = kFewestNodes + below(kMostNodes - kFewestNodes + 1);
    const std::int64_t overwrite_percent = 10 + below(40);
    while (nodes_ + std::ranges::count(unread_, true) < wanted) {
      if (below(100) < overwrite_percent) {
        overwrite();
        continue;
      }
      // Fills and closures need rows without gaps.
      const Tensor made = compute();
      blocks_.push_back(made.layout().is_dense() ? made : transpose(made));
      unread_.push_back(true);
    }
    Tensor total = blocks_.front();
    for (std::size_t block = 0; block < blocks_.size(); ++block) {
      if (unread_[block]) total = total + blocks_[block];
    }
    return {total, whole(), rows(blocks_[pick()], 2)};
  }

 private:
  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(random_() % bound); }

  // Often one of the latest, so that chains form.
  std::int64_t pick() {
    const std::int64_t count = std::ssize(blocks_);
    return count - 1 - below(below(2) == 0 ? 2 : count);
  }

  Tensor whole() {
    const std::int64_t block = pick();
    unread_[block] = false;
    return below(4) == 0 ? transpose(blocks_[block]) : blocks_[block];
  }

  Tensor part(const Tensor& x, int axis, std::int64_t size) {
    const std::int64_t begin = below(side_ - size + 1);
    return slice(x, axis, begin, begin + size);
  }
  Tensor rows(const Tensor& x, std::int64_t count) { return part(x, 0, count); }

  // What outlives the step needs no reader.
  const Tensor& written(std::int64_t block) {
    unread_[block] = block >= given_count_;
    return blocks_[block];
  }

  Tensor counted(int nodes, Tensor result) {
    nodes_ += nodes;
    return result;
  }

  Tensor compute() {
    switch (below(12)) {
      case 0:
        return counted(1, blocks_.front().device().zeros({side_, side_}));
      case 1:
        return counted(1, dropout(whole(), 0.25));
      case 2:
        return counted(1, clone(whole()));
      case 3:
        return counted(1, tanh(whole()));
      case 4: {
        const Tensor top = rows(blocks_[pick()], side_ / 2);
        return counted(1, concat({top, rows(blocks_[pick()], side_ / 2)}));
      }
      default:
        return combine(whole());
    }
  }

  Tensor combine(const Tensor& x) {
    switch (below(8)) {
      case 0:
        return counted(1, x + rows(blocks_[pick()], 1));
      case 1: {
        const Tensor y = whole();
        return counted(2, x - mean(y, {.axes = {static_cast<int>(below(2))}, .keep_axes = true}));
      }
      case 2:
        return counted(2, tanh(matmul(x, whole())));
      case 3:
        return counted(3, tanh(relu(matmul(x, whole()))));
      case 4:
        return counted(2, x * tanh(whole()));
      default:
        return counted(1, x + whole());
    }
  }

  void overwrite() {
    const std::int64_t count = std::ssize(blocks_);
    const std::int64_t target = pick();
    const std::int64_t source = (target + 1 + below(count - 1)) % count;
    const std::int64_t size = 1 + below(side_);
    const std::int64_t kind = below(6);
    const int axis = kind == 0 ? 1 : 0;
    const Tensor to = part(written(target), axis, size);
    const Tensor from = part(blocks_[source], axis, size);
    // One that is not capturable ends a segment, across which nothing can change its order.
    const bool capturable = below(6) != 0;
    ++nodes_;
    if (kind < 2) {
      assign(to, from);
    } else if (kind == 2) {
      assign(to, counted(1, to - from));
    } else if (kind == 3) {
      fill_normal(to);
    } else if (kind == 4) {
      exec_copy("copy", to, from, capturable);
    } else {
      written(source);
      exec_swap(to, from, capturable);
    }
  }

  std::mt19937 random_;
  std::int64_t side_;
  std::int64_t given_count_;
  std::vector<Tensor> blocks_;
  // For each block. One that nothing has read in whole since its last write takes a node at the
  // end.
  std::vector<bool> unread_;
  std::int64_t nodes_ = 0;
};

}  // namespace

std::vector<Tensor> improvise(std::uint32_t seed, const std::vector<Tensor>& blocks) {
  return Improviser(seed, blocks).play();
}

}  // namespace reprise::test
