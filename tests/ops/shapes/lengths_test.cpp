// What a new length costs a step that has met others near it.

#include <gmock/gmock.h>

#include <filesystem>
#include <iterator>
#include <optional>
#include <set>
#include <string>

#include "ops/codegen/cuda_source.h"
#include "ops/libraries/tuned_ranges.h"
#include "reprise/context.h"
#include "tests/ops/passes/plans.h"
#include "tests/support/each_device.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using testing::Optional;

constexpr std::int64_t kBatch = 4;
constexpr std::int64_t kWidth = 128;

enum class Mask : std::uint8_t { causal, padding };

/// A transformer block, whose first operand is [batch, length, width].
Network block(std::int64_t length, Mask mask, std::optional<DType> autocast) {
  const auto loss = [mask](std::span<const Tensor> in) {
    Tensor x = in[0];
    std::vector<Tensor> parts = split(linear(layer_norm(x, in[1], in[1]), in[2] / 2), kWidth, 2);
    for (Tensor& part : parts) part = transpose(reshape(part, {kBatch, -1, 2, kWidth / 2}), 1, 2);
    AttentionOptions options{.causal = mask == Mask::causal};
    if (mask == Mask::padding) {
      options.mask = reshape(greater(slice(x, 2, 0, 1), -0.25), {kBatch, 1, 1, -1});
    }
    x = x + reshape(transpose(attention(parts[0], parts[1], parts[2], options), 1, 2), x.shape());
    x = x + linear(gelu_tanh(linear(rms_norm(x, in[1]), in[3] / 8, in[1])), in[3] / 8);
    return mean(x * x) * 64;
  };
  return {
      {{kBatch, length, kWidth}, {kWidth}, {3 * kWidth, kWidth}, {kWidth, kWidth}}, loss, autocast};
}

void add_sources(const Network& network, std::set<std::string>& sources) {
  const Device device = planning_device();
  std::vector<Tensor> operands;
  operands.reserve(network.shapes.size());
  for (const Shape& shape : network.shapes) operands.push_back(track_gradient(device.empty(shape)));
  for (const auto plan = record(device, network).impl().plan(operands);
       const graph::Node& node : plan->graph.nodes) {
    if (const auto* const op = ops::settings_of<ops::Elementwise>(node)) {
      sources.insert(
          generate_kernel(op->expression, op->maps(runtime::layouts_of(node)), true, 132).source);
    }
  }
}

TEST(SourcesOfLengths, AnOctaveNeedsFewAndItsFirstLengthsMeetThemAll) {
  for (const Mask mask : {Mask::causal, Mask::padding}) {
    for (const std::optional<DType> autocast : {std::optional<DType>(), {DType::bfloat16}}) {
      SCOPED_TRACE(testing::Message() << (mask == Mask::causal) << autocast.has_value());
      std::set<std::string> sources;
      std::vector<std::size_t> counts;
      // Every length from 257 to 512, shuffled.
      for (std::int64_t turn = 0; turn < 256; ++turn) {
        add_sources(block(257 + turn * 37 % 256, mask, autocast), sources);
        counts.push_back(sources.size());
      }
      EXPECT_LE(counts.back(), counts.front() + (autocast ? 4 : 20));
      EXPECT_EQ(counts.back(), counts[15]);
    }
  }
}

ops::SizedJob job(std::vector<std::int64_t> sizes, std::string family = "matmul") {
  return {.family = std::move(family), .sizes = std::move(sizes), .most_changes = 2};
}

TEST(TunedRanges, AWinnerServesLaterPlansWithinItsReachAndFamily) {
  ops::TunedRanges ranges;
  ranges.add(job({300, 64, 64}), 1, "winner");
  for (const std::int64_t rows : {150, 300, 301, 600}) {
    EXPECT_THAT(ranges.find(job({rows, 64, 64}), 2), Optional(std::string("winner"))) << rows;
  }
  EXPECT_EQ(ranges.find(job({149, 64, 64}), 2), std::nullopt);
  EXPECT_EQ(ranges.find(job({601, 64, 64}), 2), std::nullopt);
  EXPECT_EQ(ranges.find(job({300, 64, 64}, "convolution"), 2), std::nullopt);
  EXPECT_EQ(ranges.find(job({301, 64, 64}), 1), std::nullopt);
}

TEST(TunedRanges, TheSameLayerAtAnotherLengthIsNearerThanAnotherLayer) {
  ops::TunedRanges ranges;
  ranges.add(job({400, 2304, 768}), 1, "another layer");
  ranges.add(job({220, 2400, 768}), 1, "far");
  ranges.add(job({300, 2400, 768}), 1, "near");
  EXPECT_THAT(ranges.find(job({410, 2400, 768}), 2), Optional(std::string("near")));
}

TEST(TunedRanges, SizesThatChangeAlikeCountOnce) {
  ops::TunedRanges ranges;
  ranges.add(job({300, 300, 300}), 1, "winner");
  EXPECT_NE(ranges.find(job({310, 310, 310}), 2), std::nullopt);
  EXPECT_EQ(ranges.find(job({310, 320, 330}), 2), std::nullopt);
}

TEST(TunedRanges, EverNewFamiliesDoNotPileUp) {
  ops::TunedRanges ranges;
  for (std::size_t number = 0; number <= ops::TunedRanges::kCapacity; ++number) {
    ranges.add(job({1}, std::to_string(number)), 1, "winner");
  }
  EXPECT_EQ(ranges.find(job({1}, "0"), 2), std::nullopt);
  EXPECT_NE(ranges.find(job({1}, std::to_string(ops::TunedRanges::kCapacity)), 2), std::nullopt);
}

/// Each race and each compiled kernel leaves a file in the device's cache.
class GpuLengths : public OnGpu {
 protected:
  [[nodiscard]] Device open() const {
    return Device::open("cuda", {.cache_folder = folder_.path().string()});
  }

  [[nodiscard]] std::ptrdiff_t count_entries(std::string_view containing = "") const {
    return std::ranges::count_if(
        std::filesystem::recursive_directory_iterator(folder_.path()), [&](const auto& entry) {
          return entry.is_regular_file() && read_file(entry).find(containing) != std::string::npos;
        });
  }

  [[nodiscard]] std::ptrdiff_t count_races() const { return count_entries("fastest of"); }

 private:
  ScratchFolder folder_;
};

// Planning alone, since eager work compiles kernels of its own. What cuDNN compiles leaves no file.
TEST_F(GpuLengths, NewOnesInARangeGenerateAndTuneNothing) {
  const Device device = open();
  const auto plan = [&](std::int64_t length) {
    (void)plan_of(device, block(length, Mask::causal, DType::bfloat16));
  };
  for (const std::int64_t length : {300, 411}) plan(length);
  const std::ptrdiff_t before = count_entries();
  EXPECT_GT(count_races(), 0);
  for (const std::int64_t length : {257, 320, 333, 384, 470, 512}) plan(length);
  EXPECT_EQ(count_entries(), before);
}

TEST_F(GpuLengths, NewOnesGiveTheResultsOfTheCpu) {
  const Device device = open();
  for (const Mask mask : {Mask::causal, Mask::padding}) {
    for (const std::optional<DType> autocast : {std::optional<DType>(), {DType::bfloat16}}) {
      for (const std::int64_t length : {128, 203, 256, 70}) {
        SCOPED_TRACE(testing::Message()
                     << length << " " << (mask == Mask::causal) << autocast.has_value());
        const Network network = block(length, mask, autocast);
        const auto found = record(device, network).run(network.operands(device));
        const auto expected = network(network.operands(Device::open("cpu")));
        for (std::size_t i = 0; i < found.size(); ++i) {
          EXPECT_EQ(
              first_difference(download(found[i]), download(expected[i]), autocast ? 0.15 : 1e-4),
              "")
              << "result " << i;
        }
      }
    }
  }
}

TEST_F(GpuLengths, EachMatmulOfOnePlanIsTunedAndALaterPlanBorrowsFromThem) {
  const Device device = open();
  Program step = device.record([&](const Tensor& x, const Tensor& y) {
    return std::vector{matmul(x, device.zeros({256, 768})), matmul(y, device.zeros({256, 1024}))};
  });
  const auto plan = [&](std::int64_t rows) {
    (void)step.plan({device.zeros({rows, 256}), device.zeros({rows, 256})});
    return count_races();
  };
  EXPECT_EQ(plan(400), 2);
  EXPECT_EQ(plan(500), 2);
  EXPECT_EQ(plan(2000), 4);
}

// A replay calls no closure, so the calls count the captures and the launches without one.
TEST_F(GpuLengths, AmongManyANewOneEarnsItsGraphByComingBack) {
  const Device device = open();
  int calls = 0;
  Program step = device.record([&](const Tensor& x) {
    Tensor total = sum(x);
    device.exec("count", {.writes = {total}, .capturable = true}, [&](Context&) { ++calls; });
    return total;
  });
  const auto calls_in_three_steps = [&](std::int64_t length) {
    const Tensor x = full(device, {length}, 2);
    calls = 0;
    for (int turn = 0; turn < 3; ++turn) EXPECT_EQ(step(x).item(), static_cast<float>(2 * length));
    return calls;
  };
  for (std::int64_t length = 1; length <= 16; ++length) EXPECT_EQ(calls_in_three_steps(length), 1);
  EXPECT_EQ(calls_in_three_steps(17), 2);
  EXPECT_EQ(calls_in_three_steps(1), 1);
}

TEST_F(GpuLengths, AConvolutionOfANearbySizeIsNotTunedAgain) {
  const Device device = open();
  const auto convolve = [](std::int64_t side) {
    return Network{{{4, 32, side, side + 3}, {32, 32, 3, 3}},
                   [](auto in) { return mean(sin(conv2d(in[0], in[1], {}, {.padding = 1}))); }};
  };
  expect_as_eager(device, convolve(20), 1e-4);
  const std::ptrdiff_t before = count_races();
  EXPECT_GT(before, 0);
  for (const std::int64_t side : {17, 23, 32}) expect_as_eager(device, convolve(side), 1e-4);
  EXPECT_EQ(count_races(), before);
}

}  // namespace
}  // namespace reprise::test
