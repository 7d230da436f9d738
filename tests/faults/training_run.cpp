#include "tests/faults/training_run.h"

#include <cmath>
#include <cstdint>

#include "reprise/reprise.h"

namespace reprise::test {
namespace {

constexpr std::int64_t kBatch = 4;
constexpr std::int64_t kSide = 4;
constexpr std::int64_t kFeatures = 2 * 2 * 2;
constexpr int kClasses = 3;

Device seeded(const Device& device) {
  device.seed(1);
  return device;
}

}  // namespace

TrainingRun::TrainingRun(const Device& device)
    : model_(seeded(device)),
      convolution_(model_, "convolution", {.inputs = 1, .outputs = 2, .kernel = 3, .bias = false}),
      head_(model_, "head", {.inputs = kFeatures, .outputs = kClasses}),
      // With a smaller epsilon, the rounding of another algorithm could change a weight by much.
      optimizer_(model_.parameters(), {.rate = 0.1, .epsilon = 1e-2}, {.clip_norm = 1}),
      images_(device.empty({kBatch, 1, kSide, kSide})),
      labels_(device.empty({kBatch}, {.dtype = DType::int32})),
      state_(model_.tensors()),
      program_(device.record([this](const Tensor& images, const Tensor& labels) {
        const Tensor features = reshape(relu(convolution_(images)), {kBatch, kFeatures});
        keep("features", features);
        Tensor loss = cross_entropy(head_(dropout(features, 0.25)), labels);
        optimizer_.step(gradients(loss, optimizer_.parameters()));
        return loss;
      })) {
  state_.merge(optimizer_.state());
  state_.merge(random_state(device));
}

Tensor TrainingRun::step(int number) {
  std::vector<float> pixels(kBatch * kSide * kSide);
  for (int index = 0; float& pixel : pixels) {
    pixel = std::sin(static_cast<float>(number + 7 * index++));
  }
  images_.upload(pixels);
  labels_.upload(std::vector<std::int32_t>{0, 1, 2, number % kClasses});
  return program_(images_, labels_);
}

std::vector<float> TrainingRun::weights() const {
  std::vector<float> all;
  for (const Tensor& parameter : optimizer_.parameters()) {
    const std::vector<float> own = parameter.to_vector();
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

}  // namespace reprise::test
