// Trains an MLP on Fashion-MNIST as one replayed step, and prints the time of each op.

#include <fmt/format.h>

#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <exception>
#include <iostream>
#include <numbers>
#include <system_error>

#include "arguments.h"
#include "batches.h"
#include "dataset.h"
#include "reprise/reprise.h"

namespace fashion {
namespace {

using reprise::Device;
using reprise::Linear;
using reprise::Tensor;

constexpr std::int64_t kWidth = 512;
constexpr std::int64_t kTestBatch = 1000;
constexpr double kPeakRate = 1e-3;

class Mlp {
 public:
  Mlp(const Device& device, std::int64_t pixels)
      : fc1_(device, "fc1", {.inputs = pixels, .outputs = kWidth}),
        fc2_(device, "fc2", {.inputs = kWidth, .outputs = kWidth}),
        head_(device, "head", {.inputs = kWidth, .outputs = kClasses}) {}

  Tensor operator()(const Tensor& images) const {
    return head_(relu(fc2_(relu(fc1_(scale(images))))));
  }

  [[nodiscard]] std::vector<Tensor> parameters() const {
    return {fc1_.weight(), fc1_.bias(), fc2_.weight(), fc2_.bias(), head_.weight(), head_.bias()};
  }

 private:
  static Tensor scale(const Tensor& images) {
    const reprise::Scope scope("pixels");
    return cast(images, reprise::DType::float32) / 255;
  }

  Linear fc1_;
  Linear fc2_;
  Linear head_;
};

// A mean over images that adds up on the device, so that no step waits for the host to read it.
class RunningMean {
 public:
  explicit RunningMean(const Device& device) : sum_(device.zeros({})) {}

  void add(const Tensor& batch_mean, std::int64_t rows) const {
    const reprise::Scope scope("running_mean");
    assign(sum_, sum_ + stop_gradient(batch_mean) * static_cast<double>(rows));
  }

  // Also starts again from nothing.
  [[nodiscard]] double take(std::int64_t rows) const {
    const double mean = sum_.item() / static_cast<double>(rows);
    assign(sum_, 0.0);
    return mean;
  }

 private:
  Tensor sum_;
};

void flush_output() {
  if (std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

void train(const Arguments& arguments) {
  const Device device = Device::open(arguments.device, {.seed = arguments.seed, .tf32 = true});
  const Dataset dataset =
      load_dataset(arguments.data ? std::filesystem::path(*arguments.data) : default_folder());
  const Mlp model(device, dataset.train.pixels());
  reprise::AdamW optimizer(model.parameters());
  const RunningMean mean_loss(device);
  const RunningMean mean_accuracy(device);

  const auto learn = [&](const Tensor& images, const Tensor& labels) {
    const Tensor loss = cross_entropy(model(images), labels);
    mean_loss.add(loss, labels.shape()[0]);
    optimizer.step(gradients(loss, model.parameters()));
  };
  const auto evaluate = [&](const Tensor& images, const Tensor& labels) {
    mean_accuracy.add(accuracy(model(images), labels), labels.shape()[0]);
  };
  reprise::Program learn_program = device.record(learn);
  reprise::Program evaluate_program = device.record(evaluate);
  const auto learn_step = arguments.eager ? Batches::Consumer(learn) : std::ref(learn_program);
  const auto test_step = arguments.eager ? Batches::Consumer(evaluate) : std::ref(evaluate_program);

  Batches train_batches(device, dataset.train, arguments.batch);
  const Batches test_batches(device, dataset.test, kTestBatch);
  const double step_count = static_cast<double>(train_batches.count()) * arguments.epochs;
  const bool is_long = step_count >= 100;
  reprise::Profiler profiler(learn_program,
                             {.every = is_long ? 10U : 1U, .warm_up = is_long ? 3U : 0U});

  fmt::print("Training the {} on {} ({}) {}: {} images in batches of {}\n", arguments.model,
             to_string(device.id()), device.properties().name,
             arguments.eager ? "eagerly" : "as a replayed step", dataset.train.count,
             train_batches.batch_size());
  flush_output();
  std::mt19937_64 engine(arguments.seed);
  double steps_done = 0;
  for (int epoch = 0; epoch < arguments.epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    train_batches.shuffle(engine);
    train_batches.for_each([&](const Tensor& images, const Tensor& labels) {
      const double progress = steps_done++ / step_count;
      optimizer.set_rate(kPeakRate * (1 + std::cos(std::numbers::pi * progress)) / 2);
      // A short batch has a plan of its own, whose times are not the ones to show.
      profiler.set_enabled(labels.shape()[0] == train_batches.batch_size());
      learn_step(images, labels);
    });
    const double loss = mean_loss.take(dataset.train.count);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    test_batches.for_each(test_step);
    fmt::print("epoch {}/{} ({:.2f} s)\ntrain loss: {:.6f}\ntest accuracy: {:.4f}\n", epoch + 1,
               arguments.epochs, time.count(), loss, mean_accuracy.take(dataset.test.count));
    flush_output();
  }

  if (arguments.eager) return;
  const reprise::Profile profile = profiler.report();
  fmt::print("\n{}", profile.table());
  flush_output();
  if (arguments.profile) profile.save(*arguments.profile);
}

}  // namespace
}  // namespace fashion

int main(int argc, char** argv) try {
  const auto parsed = fashion::parse_arguments(argc, argv);
  if (const int* const status = std::get_if<int>(&parsed)) return *status;
  fashion::train(std::get<fashion::Arguments>(parsed));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "train-fashion: " << error.what() << '\n';
  return 1;
}
