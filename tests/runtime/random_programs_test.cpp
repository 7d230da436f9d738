#include <random>

#include "reprise/ops.h"
#include "reprise/random.h"
#include "tests/runtime/fixtures.h"
#include "tests/runtime/shuffled_program.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

REPRISE_ON_EACH_DEVICE(RandomPrograms);

constexpr std::int64_t kSide = 4;

using Trace = std::vector<std::vector<std::uint32_t>>;
using Step = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

// Issues random work on square blocks: the ones it is given, and those that it makes.
class Improviser {
 public:
  Improviser(std::uint32_t seed, std::vector<Tensor> blocks)
      : random_(seed), blocks_(std::move(blocks)) {}

  std::vector<Tensor> play() {
    for (std::int64_t left = 10 + below(51); left > 0; --left) {
      if (below(2) == 0) {
        // Fills and the copying closure need rows without gaps.
        const Tensor made = compute();
        blocks_.push_back(contiguous(made));
      } else {
        overwrite();
      }
    }
    return {blocks_.back(), operand(), rows(block(), 2), operand()};
  }

 private:
  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(random_() % bound); }
  Tensor block() { return blocks_[below(std::ssize(blocks_))]; }
  Tensor operand() { return below(4) == 0 ? transpose(block()) : block(); }

  Tensor part(const Tensor& x, int axis, std::int64_t size) {
    const std::int64_t begin = below(kSide - size + 1);
    return slice(x, axis, begin, begin + size);
  }
  Tensor rows(const Tensor& x, std::int64_t count) { return part(x, 0, count); }

  Tensor compute() {
    const Tensor x = operand();
    switch (below(6)) {
      case 0:
        return x + block();
      case 1:
        return x + rows(block(), 1);
      case 2:
        return tanh(matmul(x, block()));
      case 3:
        return dropout(block(), 0.25);
      case 4:
        return x + sum(block(), {.axes = {0}});
      default:
        return x.device().zeros({kSide, kSide});
    }
  }

  void overwrite() {
    const std::int64_t count = std::ssize(blocks_);
    const std::int64_t target = below(count);
    const Tensor& from = blocks_[(target + 1 + below(count - 1)) % count];
    const std::int64_t size = 1 + below(kSide);
    const std::int64_t kind = below(8);
    if (kind < 2) {
      const Tensor columns = part(blocks_[target], 1, 2);
      assign(columns, part(from, 1, 2));
    } else if (kind < 4) {
      fill_normal(rows(blocks_[target], size));
    } else {
      const Tensor to = rows(blocks_[target], size);
      exec_copy("copy", to, rows(from, size), kind < 7);
    }
  }

  std::mt19937 random_;
  std::vector<Tensor> blocks_;
};

// All that four steps of one random program return and leave behind. `make_step` takes its body.
template <class MakeStep>
Trace trace_of(const Device& device, std::uint32_t seed, const MakeStep& make_step) {
  device.seed(seed);
  std::vector<Tensor> lasting(4);
  for (Tensor& block : lasting) fill_normal(block = device.empty({kSide, kSide}));
  const Step step = make_step([&](std::span<const Tensor> inputs) {
    return Improviser(seed, {inputs[0], inputs[1], lasting[2], lasting[3]}).play();
  });
  Trace trace;
  for (int turn = 0; turn < 4; ++turn) {
    for (const Tensor& result : step({lasting[turn % 2], lasting[1 - turn % 2]})) {
      trace.push_back(bits_of(result));
    }
    for (const Tensor& block : lasting) trace.push_back(bits_of(block));
  }
  return trace;
}

Trace eager_trace(const Device& device, std::uint32_t seed) {
  return trace_of(device, seed, [](Program::Body body) { return body; });
}

Trace shuffled_trace(std::uint32_t seed, int dropped_dependence = -1) {
  const Device device = Device::open("cpu");
  return trace_of(device, seed, [&](Program::Body body) {
    return [program = std::make_shared<ShuffledProgram>(device, std::move(body),
                                                        ShuffleOptions{seed, dropped_dependence})](
               const std::vector<Tensor>& inputs) { return program->run(inputs); };
  });
}

TEST_P(RandomPrograms, GiveTheSameBitsEagerlyAndPlanned) {
  const Device& device = shared_device(GetParam());
  for (std::uint32_t seed = 0; seed < (on_gpu() ? 24U : 150U); ++seed) {
    const Trace planned = trace_of(device, seed, [&](Program::Body body) {
      return [program = std::make_shared<Program>(device, std::move(body),
                                                  ProgramOptions{.serial = seed % 4 == 0})](
                 const std::vector<Tensor>& inputs) { return program->run(inputs); };
    });
    ASSERT_EQ(planned, eager_trace(device, seed)) << "seed " << seed;
  }
}

TEST(ShuffledReplay, GivesTheBitsOfEagerWorkInAnyLegalOrder) {
  for (std::uint32_t seed = 0; seed < 200; ++seed) {
    ASSERT_EQ(shuffled_trace(seed), eager_trace(shared_device("cpu"), seed)) << "seed " << seed;
  }
}

// Many dependences only keep a lane in order, so dropping one need not show.
TEST(ShuffledReplay, CatchesDroppedDependencesOfRandomPrograms) {
  int caught = 0;
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    const int dropped = static_cast<int>(seed % 6);
    if (shuffled_trace(seed, dropped) != eager_trace(shared_device("cpu"), seed)) ++caught;
  }
  EXPECT_GE(caught, 10);
}

// Every step has the same input, so a value left over from the last one would be right.
TEST(ShuffledReplay, CatchesAReadOfAStaleValue) {
  const auto wrong_steps = [](int dropped_dependence) {
    const Device device = Device::open("cpu");
    ShuffledProgram step(
        device, [](std::span<const Tensor> x) { return std::vector{sum(x[0] + x[0]) + x[0]}; },
        {.dropped_dependence = dropped_dependence});
    const Tensor x = row(device, {1});
    int wrong = 0;
    for (int turn = 0; turn < 40; ++turn) {
      if (step.run({x}).front().item() != 3) ++wrong;
    }
    return wrong;
  };
  EXPECT_EQ(wrong_steps(-1), 0);
  EXPECT_GE(wrong_steps(0), 5);
}

}  // namespace
}  // namespace reprise::test
