// Trains a small GPT on the bytes of a file, and samples from it.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <exception>
#include <iostream>
#include <random>

#include "arguments.h"
#include "examples/command_line/output.h"
#include "models/gpt.h"
#include "reprise/reprise.h"
#include "text.h"

namespace gpt {
namespace {

using reprise::Device;
using reprise::DType;
using reprise::Tensor;

constexpr std::int64_t kBatch = 16;
constexpr std::int64_t kContext = 128;
constexpr int kStepsALine = 100;
constexpr double kTemperature = 0.8;

// Batches of windows from random places, each one byte longer than the context.
reprise::InputQueue windows_of(const Device& device, const std::string& text, std::int64_t length,
                               std::uint64_t seed) {
  const std::int64_t window = length + 1;
  auto producer = [&text, window,
                   engine = std::mt19937_64(seed)](const reprise::HostBatch& batch) mutable {
    std::uniform_int_distribution<std::int64_t> place(0, std::ssize(text) - window);
    const std::span bytes = batch.values<std::uint8_t>(0);
    for (std::int64_t row = 0; row < kBatch; ++row) {
      std::copy_n(text.begin() + place(engine), window, bytes.begin() + row * window);
    }
    return kBatch;
  };
  return {device, {{.shape = {kBatch, window}, .dtype = DType::uint8}}, producer};
}

void train(const reprise::Module& module, const models::Gpt& model, const std::string& text,
           std::int64_t length, const Arguments& arguments) {
  const Device& device = module.device();
  reprise::AdamW optimizer(
      module.parameters(), {.rate = 3e-3, .beta2 = 0.95},
      {.schedule = reprise::cosine_schedule({.warmup_steps = arguments.steps / 20,
                                             .total_steps = arguments.steps,
                                             .final_factor = 0.1}),
       .clip_norm = 1});
  const bool on_gpu = device.id().kind == reprise::DeviceKind::cuda;
  reprise::Program step = device.record(
      [&](const Tensor& windows) {
        const Tensor ids = cast(slice(windows, 1, 0, length), DType::int32);
        const Tensor next = cast(slice(windows, 1, 1, length + 1), DType::int32);
        Tensor loss = cross_entropy(model(ids), reshape(next, {-1}));
        optimizer.step(gradients(loss, optimizer.parameters()));
        return loss;
      },
      {.autocast = on_gpu ? DType::bfloat16 : DType::float32});

  reprise::InputQueue windows = windows_of(device, text, length, arguments.seed);
  reprise::Readback losses(device);
  int seen = 0;
  const auto report = [&](const std::vector<double>& values) {
    for (const double loss : values) {
      ++seen;
      if (seen != 1 && seen % kStepsALine != 0 && seen != arguments.steps) continue;
      fmt::print("step {}/{} loss: {:.4f}\n", seen, arguments.steps, loss);
      command_line::flush_output();
    }
  };
  for (int number = 0; number < arguments.steps; ++number) {
    losses.add(step(windows.next()[0]));
    report(losses.take_arrived());
  }
  report(losses.take_all());
}

// One plan serves every length: attention is causal, so what lies past `last` does not matter.
std::string continuation(const Device& device, const models::Gpt& model, std::string text,
                         std::int64_t length, int count) {
  reprise::Program draw = device.record([&](const Tensor& ids, const Tensor& last) {
    return sample_categorical(embedding(last, model(ids)) / kTemperature);
  });
  const Tensor ids = device.empty({1, length}, {.dtype = DType::int32});
  const Tensor last = device.empty({1}, {.dtype = DType::int64});
  std::vector<std::int32_t> context(length);
  for (int number = 0; number < count; ++number) {
    const std::int64_t used = std::min(length, std::ssize(text));
    std::transform(text.end() - used, text.end(), context.begin(),
                   [](char byte) { return static_cast<unsigned char>(byte); });
    ids.upload(context);
    last.upload(std::array{used - 1});
    text += static_cast<char>(draw(ids, last).item<std::int64_t>());
  }
  return text;
}

void run(const Arguments& arguments) {
  const std::string text = read_text(arguments.text);
  const Device device =
      Device::open(arguments.device, {.seed = arguments.seed, .deterministic = true});
  const std::int64_t length = std::min(kContext, std::ssize(text) - 1);
  const reprise::Module module(device);
  const models::Gpt model(
      module, {.vocabulary = 256, .length = length, .width = 128, .heads = 4, .depth = 4});

  fmt::print("Training on {} bytes on {} ({})\n", text.size(), to_string(device.id()),
             device.properties().name);
  train(module, model, text, length, arguments);
  if (arguments.sample_bytes == 0) return;
  const std::string sample =
      continuation(device, model, text.substr(0, 1), length, arguments.sample_bytes);
  fmt::print("\nsample:\n{}\n", safe_to_print(sample));
  command_line::flush_output();
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) try {
  const auto parsed = gpt::parse_arguments(argc, argv);
  if (const int* const status = std::get_if<int>(&parsed)) return *status;
  gpt::run(std::get<gpt::Arguments>(parsed));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "train-gpt: " << error.what() << '\n';
  return 1;
}
