// Seeded steps of built-in ops, views and writes in place, against the same steps run eagerly.

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <set>

#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "tests/ops/arrays.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

REPRISE_ON_EACH_DEVICE(RandomSteps);

/// Every value is a [rows, columns] matrix of numbers near 1 in size.
struct Sizes {
  std::int64_t rows;
  std::int64_t columns;
};

/// What a step reads, and changes in place.
struct State {
  std::vector<Tensor> parameters;  ///< Two matrices, a row and a square weight.
  Tensor memory;

  State(const Device& device, Sizes sizes) {
    const auto [rows, columns] = sizes;
    unsigned seed = 0;
    const auto draw = [&](const Shape& shape, double bound) {
      return upload(device, random_array(shape, -bound, bound, DType::float32, ++seed));
    };
    for (const Tensor& tensor : {draw({rows, columns}, 1), draw({columns, rows}, 1),
                                 draw({columns}, 1), draw({columns, columns}, 0.2)}) {
      parameters.push_back(track_gradient(tensor));
    }
    memory = draw({rows, columns}, 1);
  }
};

class Author {
 public:
  Author(unsigned seed, const State& state, bool narrows)
      : random_(seed),
        state_(&state),
        narrows_(narrows),
        values_{state.parameters[0], transpose(state.parameters[1])},
        shape_(values_[0].shape()) {}

  std::vector<Tensor> write() && {
    const std::vector<Tensor>& parameters = state_->parameters;
    values_.push_back(linear(values_[0] + values_[1], parameters[3], parameters[2]));
    const Tensor start = values_.back();
    for (int count = 3 + below(20); count > 0; --count) {
      values_.push_back(below(3) == 0 ? rearrange() : compute());
      if (below(6) == 0) change_memory();
    }
    const Tensor loss = mean(start * values_.back()) + mean(tanh(pick())) + class_loss();
    std::vector<Tensor> results = gradients(loss, parameters);
    assign(parameters[2], parameters[2] - 0.125 * results[2]);
    results.push_back(pick() + pick());
    return results;
  }

 private:
  int below(std::int64_t bound) { return static_cast<int>(random_() % bound); }

  // Mostly one of the latest, so that chains form.
  Tensor pick() {
    const int reach = below(3) == 0 ? static_cast<int>(values_.size()) : 2;
    return values_[values_.size() - 1 - below(reach)];
  }

  Tensor compute() {
    const Tensor x = pick();
    const Tensor y = pick();
    const Tensor& row = state_->parameters[2];
    switch (below(13)) {
      case 0:
        return 0.5 * (x + y);
      case 1:
        return x * tanh(y);
      case 2:
        return gelu_tanh(x) + row;
      case 3:
        return narrows_ ? cast(cast(x, below(2) == 0 ? DType::bfloat16 : DType::float16), x.dtype())
                        : sigmoid(x);
      case 4:
        return layer_norm(x, row, row, {.epsilon = 0.1});
      case 5:
        return batch_norm(x, {}, {}, row, {}, {.training = true, .epsilon = 0.1});
      case 6:
        return linear(x, state_->parameters[3], row);
      case 7:
        return dropout(x, 0.25);
      case 8:
        return x - mean(y, {.axes = {below(2)}, .keep_axes = true});
      case 9:
        return narrows_
                   ? where(less(cast(cast(x * 300, DType::int32), DType::uint8), 99), relu(x), y)
                   : x;
      case 10:
        return relu(matmul(stop_gradient(x), stop_gradient(state_->parameters[3])));
      case 11: {
        const Tensor square = matmul(transpose(slice(x, 0, 0, 1)), slice(y, 0, 0, 1));
        const Tensor other = matmul(transpose(slice(y, 0, 1, 2)), slice(x, 0, 1, 2));
        return tanh(
            matmul(x, square + other + matmul(transpose(slice(x, 0, 1, 2)), slice(x, 0, 0, 1))));
      }
      default:
        return x + tanh(state_->memory * 1.0);
    }
  }

  Tensor rearrange() {
    const Tensor x = pick();
    const int axis = below(2);
    switch (below(5)) {
      case 0:
        return reshape(sin(transpose(x)), shape_);
      case 1:
        return reshape(cos(reshape(x, {2, -1})), shape_);
      case 2: {
        const std::vector<Tensor> halves = split(x * 0.75, shape_[axis] / 2, axis);
        return concat({halves[0] * sigmoid(halves[1]), tanh(halves[0])}, axis);
      }
      case 3: {
        const int index = below(shape_[axis]);
        return pick() * slice(sin(x), axis, index, index + 1);
      }
      default:
        return transpose(contiguous(transpose(x)));
    }
  }

  // Of a single row, so that it has many classes.
  Tensor class_loss() {
    const Tensor logits = reshape(pick(), {1, -1});
    return cross_entropy(logits,
                         full(logits.device(), {1}, below(logits.shape()[1]), DType::int32));
  }

  void change_memory() {
    const Tensor& memory = state_->memory;
    const Tensor value = stop_gradient(pick());
    const int axis = below(2);
    const auto half = [&](const Tensor& x, int which) {
      return slice(x, axis, which * shape_[axis] / 2, (which + 1) * shape_[axis] / 2);
    };
    if (below(2) == 0) {
      assign(memory, 0.5 * memory + value);
    } else {
      assign(half(memory, 0), half(memory, 1) * half(value, 0));
    }
  }

  std::mt19937 random_;
  const State* state_;
  bool narrows_;
  std::vector<Tensor> values_;
  Shape shape_;
};

Sizes sizes_of(unsigned seed) {
  constexpr std::array<Sizes, 5> kSizes{{{6, 10}, {2, 32}, {64, 16}, {34, 24}, {1100, 8}}};
  // This one is large enough for work in place.
  return seed % 16 == 15 ? Sizes{2200, 128} : kSizes[seed % kSizes.size()];
}

// The first seeds from which `pass` makes another plan, if it is one that changes plans.
std::vector<unsigned> seeds_for(Pass pass, std::size_t count) {
  const Device device = Device::open("cpu");
  std::vector<unsigned> seeds;
  for (unsigned seed = 0; seeds.size() < count && seed < 400; ++seed) {
    const State state(device, sizes_of(seed));
    const auto body = [&] { return Author(seed, state, false).write(); };
    if (pass == Pass::tune || pass == Pass::launch_early ||
        device.record(body).plan({}).text() !=
            device.record(body, {.without = {pass}}).plan({}).text()) {
      seeds.push_back(seed);
    }
  }
  EXPECT_EQ(seeds.size(), count);
  return seeds;
}

// With no tolerance the bits must be the same, and the step may then round and branch.
void expect_as_eager(const Device& device, unsigned seed, const ProgramOptions& options,
                     double tolerance) {
  const auto run_twice = [&](bool replays) {
    const State state(device, sizes_of(seed));
    const auto body = [&](std::span<const Tensor>) {
      return Author(seed, state, tolerance == 0).write();
    };
    Program program(device, body, options);
    device.seed(seed);
    (void)(replays ? program.run({}) : body({}));
    std::vector<Tensor> results = replays ? program.run({}) : body({});
    results.push_back(state.memory);
    return results;
  };
  const std::vector<Tensor> replayed = run_twice(true);
  for (std::size_t i = 0; const Tensor& eager : run_twice(false)) {
    ASSERT_EQ(first_difference(download(replayed[i]), download(eager), tolerance), "")
        << "result " << i << " of seed " << seed;
    ++i;
  }
}

TEST_P(RandomSteps, KeepTheirBitsWithAllPasses) {
  const Device device = open({.deterministic = true});
  for (unsigned seed = 0; seed < (on_gpu() ? 16U : 200U); ++seed) {
    expect_as_eager(device, seed, {}, 0);
  }
}

TEST_P(RandomSteps, AgreeWithEachPassOffAndWithEachAlone) {
  const Device device = open();
  // These steps are too small or too plain for them. tests/python/test_random_steps.py has others.
  const std::set idle{Pass::bucket_gradients, Pass::recognize_attention, Pass::merge_siblings,
                      Pass::pad_matmuls,      Pass::batch_small_ops,     Pass::chunk_loss,
                      Pass::trim_filters,     Pass::unfold_images,       Pass::carry_casts};
  for (const Pass pass : all_passes()) {
    if (idle.contains(pass)) continue;
    SCOPED_TRACE(to_string(pass));
    std::set<Pass> others = all_passes();
    others.erase(pass);
    for (const unsigned seed : seeds_for(pass, on_gpu() ? 1 : 4)) {
      expect_as_eager(device, seed, {}, 1e-3);
      expect_as_eager(device, seed, {.without = {pass}}, 1e-3);
      expect_as_eager(device, seed, {.without = others}, 1e-3);
    }
  }
}

TEST_P(RandomSteps, KeepTheirBitsInTheLeastMemory) {
  const Device device = open({.deterministic = true});
  for (unsigned seed = 0; seed < (on_gpu() ? 6U : 30U); ++seed) {
    try {
      expect_as_eager(device, seed, {.memory_budget_bytes = 0}, 0);
      ADD_FAILURE() << "seed " << seed << " needs no memory";
    } catch (const OutOfMemory& error) {
      expect_as_eager(device, seed, {.memory_budget_bytes = error.requested_bytes()}, 0);
    }
  }
}

}  // namespace
}  // namespace reprise::test
