// Trains a network on Fashion-MNIST as one replayed step, and prints the time of each op.

#include <fmt/format.h>

#include <chrono>
#include <exception>
#include <iostream>

#include "arguments.h"
#include "batches.h"
#include "dataset.h"
#include "examples/command_line/output.h"
#include "models/mlp.h"
#include "models/resnet.h"
#include "progress.h"
#include "reprise/reprise.h"

namespace fashion {
namespace {

using command_line::flush_output;
using reprise::Device;
using reprise::DType;
using reprise::Mode;
using reprise::Tensor;

constexpr std::int64_t kTestBatch = 1000;

using Network = std::function<Tensor(const Tensor& images, Mode mode)>;

Tensor brightness(const Tensor& images) {
  const reprise::Scope scope("pixels");
  return cast(images, DType::float32) / 255;
}

Network make_network(const std::string& name, const reprise::Module& module, std::int64_t pixels) {
  if (name == "mlp") {
    return [net = models::Mlp(module, pixels, kClasses), pixels](const Tensor& images, Mode) {
      return net(brightness(reshape(images, {-1, pixels})));
    };
  }
  const bool on_gpu = module.device().id().kind == reprise::DeviceKind::cuda;
  return [net = models::ResNet(module, models::resnet18(kClasses, 1)), on_gpu](const Tensor& images,
                                                                               Mode mode) {
    const reprise::Autocast precision(on_gpu ? DType::bfloat16 : DType::float32);
    return net(brightness(images), mode);
  };
}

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

void train(const Arguments& arguments) {
  const Device device =
      Device::open(arguments.device, {.seed = arguments.seed, .tf32 = true, .deterministic = true});
  const Dataset dataset =
      load_dataset(arguments.data ? std::filesystem::path(*arguments.data) : default_folder());
  const reprise::Module model(device);
  const Network network = make_network(arguments.model, model, dataset.train.pixels());
  const std::int64_t steps = arguments.epochs * ((dataset.train.count - 1) / arguments.batch + 1);
  reprise::AdamW optimizer(model.parameters(), {.rate = 1e-3},
                           {.schedule = reprise::cosine_schedule({.total_steps = steps})});
  const Progress progress(arguments.checkpoint, model, optimizer);
  const int epochs_done = progress.resume();
  const RunningMean mean_loss(device);
  const RunningMean mean_accuracy(device);

  const auto learn = [&](const Tensor& images, const Tensor& labels) {
    const Tensor loss = cross_entropy(network(images, Mode::training), labels);
    mean_loss.add(loss, labels.shape()[0]);
    optimizer.step(gradients(loss, optimizer.parameters()));
  };
  const auto evaluate = [&](const Tensor& images, const Tensor& labels) {
    mean_accuracy.add(accuracy(network(images, Mode::evaluation), labels), labels.shape()[0]);
  };
  reprise::Program learn_program = device.record(learn);
  reprise::Program evaluate_program = device.record(evaluate);
  const auto learn_step = arguments.eager ? Batches::Consumer(learn) : std::ref(learn_program);
  const auto test_step = arguments.eager ? Batches::Consumer(evaluate) : std::ref(evaluate_program);

  Batches train_batches(device, dataset.train, arguments.batch,
                        Shuffle{.seed = arguments.seed, .first_epoch = epochs_done});
  Batches test_batches(device, dataset.test, kTestBatch);
  const auto print_accuracy = [&] {
    test_batches.for_each(test_step);
    fmt::print("test accuracy: {:.4f}\n", mean_accuracy.take(dataset.test.count));
    flush_output();
  };
  if (epochs_done >= arguments.epochs) {
    fmt::print("The checkpoint has had {} epochs, so there is nothing to train or to time\n",
               epochs_done);
    print_accuracy();
    return;
  }

  const bool is_long = train_batches.count() * (arguments.epochs - epochs_done) >= 1000;
  reprise::Profiler profiler(learn_program,
                             {.every = is_long ? 50U : 1U, .warm_up = is_long ? 3U : 0U});
  fmt::print("Training the {} on {} ({}) {}: {} images in batches of {}\n", arguments.model,
             to_string(device.id()), device.properties().name,
             arguments.eager ? "eagerly" : "as a replayed step", dataset.train.count,
             train_batches.batch_size());
  if (epochs_done > 0) fmt::print("Resuming after epoch {}\n", epochs_done);
  flush_output();
  for (int epoch = epochs_done; epoch < arguments.epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    train_batches.for_each([&](const Tensor& images, const Tensor& labels) {
      // A short batch has a plan of its own, whose times are not the ones to show.
      profiler.set_enabled(labels.shape()[0] == train_batches.batch_size());
      learn_step(images, labels);
    });
    const double loss = mean_loss.take(dataset.train.count);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    progress.save(epoch + 1);
    fmt::print("epoch {}/{} ({:.3f} s)\ntrain loss: {:.6f}\n", epoch + 1, arguments.epochs,
               time.count(), loss);
    print_accuracy();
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
