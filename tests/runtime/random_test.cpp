#include "reprise/random.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "random/philox.h"
#include "reprise/ops.h"
#include "tests/runtime/fixtures.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;

REPRISE_ON_EACH_DEVICE(Draws);

constexpr std::int64_t kMany = 100'003;

Tensor uniform(const Device& device, std::int64_t count = 5) {
  Tensor x = device.empty({count});
  fill_uniform(x);
  return x;
}

std::vector<Floats> eager_sequence(const Device& device, std::uint64_t seed, int length) {
  device.seed(seed);
  std::vector<Floats> draws(length);
  for (Floats& draw : draws) draw = uniform(device).to_vector();
  return draws;
}

double moment(const Floats& values, double center, int power) {
  double total = 0;
  for (const float value : values) total += std::pow(value - center, power);
  return total / static_cast<double>(values.size());
}

TEST_P(Draws, OneSeedGivesOneSequenceOfDistinctDraws) {
  const Device& device = shared_device(GetParam());
  const std::vector<Floats> draws = eager_sequence(device, 7, 6);
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), 6);
  EXPECT_EQ(eager_sequence(device, 7, 6), draws);
  EXPECT_NE(eager_sequence(device, 7 + (std::uint64_t{1} << 32U), 1)[0], draws[0]);
  EXPECT_EQ(uniform(open({.seed = 7})).to_vector(), draws[0]);
}

TEST_P(Draws, ReplaysAndEagerWorkShareTheSequence) {
  const std::vector<Floats> draws = eager_sequence(shared_device(GetParam()), 7, 7);
  const Device device = open({.seed = 7});
  Program pair = device.record([&] { return std::vector{uniform(device), uniform(device)}; });
  std::vector<Floats> found;
  for (int turn = 0; turn < 3; ++turn) {
    for (const Tensor& draw : pair.run({})) found.push_back(draw.to_vector());
    if (turn == 1) found.push_back(uniform(device).to_vector());
  }
  EXPECT_EQ(found, draws);
}

TEST_P(Draws, AKeyAndANumberDecideAndLeaveTheDevicesSequenceAlone) {
  const Device& device = shared_device(GetParam());
  const std::vector<Floats> draws = eager_sequence(device, 7, 4);
  const auto key_of = [&](double seed, double count) {
    return stack({full(device, {}, seed, DType::int64), full(device, {}, count, DType::int64)});
  };
  Program pair = device.record([&](const Tensor& key) {
    const KeyedDraws keyed(key, 1);
    return std::vector{uniform(device), uniform(device)};
  });
  device.seed(7);
  for (const int count : {1, 0, 1}) {
    const std::vector<Tensor> found = pair.run({key_of(7, count)});
    EXPECT_EQ(found[0].to_vector(), draws[count + 1]);
    EXPECT_EQ(found[1].to_vector(), draws[count + 2]);
  }
  {
    const KeyedDraws outer(key_of(7, 3));
    {
      const KeyedDraws inner(key_of(8, 3));
      EXPECT_NE(uniform(device).to_vector(), draws[3]);
    }
    EXPECT_EQ(uniform(device).to_vector(), draws[3]);
    EXPECT_THAT([&] { uniform(open()); }, fails_with<InvalidArgument>("another device"));
  }
  EXPECT_EQ(uniform(device).to_vector(), draws[0]);
  EXPECT_THAT([&] { const KeyedDraws keyed(device.zeros({2})); },
              fails_with<InvalidArgument>("must be int64[2]"));
}

TEST_P(Draws, DeadAndEmptyDrawsCount) {
  const Device& device = shared_device(GetParam());
  const std::vector<Floats> draws = eager_sequence(device, 7, 10);
  const auto body = [&] {
    uniform(device);
    uniform(device, 0);
    Tensor third = uniform(device);
    uniform(device);
    return third;
  };
  device.seed(7);
  EXPECT_EQ(body().to_vector(), draws[2]);
  EXPECT_EQ(device.record(body)().to_vector(), draws[6]);
  device.record([&] { uniform(device); })();
  EXPECT_EQ(uniform(device).to_vector(), draws[9]);
}

TEST_P(Draws, ANewSeedReachesRecordedPrograms) {
  const Device& device = shared_device(GetParam());
  const std::vector<Floats> draws = eager_sequence(device, 8, 1);
  Program step = device.record([&] { return uniform(device); });
  EXPECT_NE(step().to_vector(), draws[0]);
  device.seed(8);
  EXPECT_EQ(step().to_vector(), draws[0]);
  EXPECT_THAT([&] { device.record([&] { device.seed(1); })(); },
              fails_with<InvalidState>("Device::seed", "cannot be recorded"));
}

// Each tolerance is about five standard errors.
TEST_P(Draws, MomentsAreThoseOfTheDistribution) {
  const Device& device = shared_device(GetParam());
  device.seed(1);
  const Tensor x = device.empty({kMany});
  fill_uniform(x, -1, 3);
  EXPECT_THAT(x.to_vector(), testing::Each(testing::AllOf(testing::Ge(-1), testing::Lt(3))));
  EXPECT_NEAR(moment(x.to_vector(), 0, 1), 1, 0.02);
  EXPECT_NEAR(moment(x.to_vector(), 1, 2), 4. / 3, 0.02);
  fill_normal(x, 5, 2);
  EXPECT_NEAR(moment(x.to_vector(), 0, 1), 5, 0.035);
  EXPECT_NEAR(moment(x.to_vector(), 5, 2), 4, 0.09);
  EXPECT_NEAR(moment(x.to_vector(), 5, 4), 48, 2.5);
  fill_bernoulli(x, 0.3);
  EXPECT_THAT(x.to_vector(), testing::Each(testing::AnyOf(0, 1)));
  EXPECT_NEAR(moment(x.to_vector(), 0, 1), 0.3, 0.008);
  for (const float certain : {0.F, 1.F}) {
    fill_bernoulli(x, certain);
    EXPECT_EQ(moment(x.to_vector(), 0, 1), certain);
  }
}

TEST_P(Draws, AnyCountGivesThePrefixOfALongerDrawAndTouchesNoMore) {
  const Device& device = shared_device(GetParam());
  const auto first = [&](std::int64_t count) {
    device.seed(3);
    const Tensor x = device.zeros({10});
    fill_normal(slice(x, 0, 1, 1 + count));
    return x.to_vector();
  };
  Floats expected = first(8);
  for (std::int64_t count = 7; count >= 0; --count) {
    ASSERT_NE(std::exchange(expected[1 + count], 0), 0);
    EXPECT_EQ(first(count), expected);
  }
}

TEST_P(Draws, AreDealtInTheOrderOfMemory) {
  const Device& device = shared_device(GetParam());
  const Tensor dense = device.empty({2, 4, 5, 3});
  const Tensor pixels = device.empty({2, 4, 5, 3});
  device.seed(3);
  fill_normal(dense);
  device.seed(3);
  fill_normal(permute(pixels, {0, 3, 1, 2}));
  EXPECT_EQ(pixels.to_vector(), dense.to_vector());
}

TEST_P(Draws, Bfloat16IsTheRoundedFloat32) {
  const Device& device = shared_device(GetParam());
  const Floats exact = eager_sequence(device, 7, 1)[0];
  device.seed(7);
  const Tensor x = device.empty({5}, {.dtype = DType::bfloat16});
  fill_uniform(x);
  EXPECT_THAT(cast(x, DType::float32).to_vector(),
              testing::Pointwise(testing::FloatNear(0x1p-9F), exact));
}

struct Bounds {
  DType dtype;
  double low;
  double high;
  float least;
  float greatest;
};

// Each has so few values of its dtype that the draws reach both ends.
const std::vector<Bounds>& narrow_bounds() {
  static const std::vector<Bounds> all{
      {DType::bfloat16, 0.5, 1, 0.5F, 1 - 0x1p-8F},
      {DType::float16, -2, -1, -2, -1 - 0x1p-10F},
      {DType::float32, 0x1p20, 0x1p20 + 1, 0x1p20F, 0x1p20F + 0.875F},
      {DType::bfloat16, 100.1, 102.4, 100.5F, 102},
      {DType::bfloat16, 100, 102.1, 100, 101.5F},
      {DType::bfloat16, 99.9, 100.1, 100, 100},
      {DType::float16, -0x1p-20, 0, -0x1p-20F, -0x1p-24F},
      {DType::float16, 65000, 65504, 65024, 65472},
      {DType::bfloat16, 100.1, 100.1, 100, 100}};
  return all;
}

Floats draws_within(const Device& device, const Bounds& bounds) {
  const Tensor x = device.empty({kMany}, {.dtype = bounds.dtype});
  device.seed(5);
  fill_uniform(x, bounds.low, bounds.high);
  return cast(x, DType::float32).to_vector();
}

TEST_P(Draws, RoundingCarriesNoUniformNumberOutOfItsBounds) {
  for (const Bounds& bounds : narrow_bounds()) {
    const auto [least, greatest] =
        std::ranges::minmax(draws_within(shared_device(GetParam()), bounds));
    EXPECT_EQ(least, bounds.least) << bounds.low;
    EXPECT_EQ(greatest, bounds.greatest) << bounds.low;
  }
}

// The sequence of this seed has a draw of exactly zero among its first elements.
TEST_P(Draws, AProbabilityNearZeroOrOneIsAsGoodAsCertain) {
  const Device& device = shared_device(GetParam());
  std::uint64_t seed = 0;
  const auto has_zero = [](const random::RandomBits& bits) {
    return std::ranges::any_of(bits.word, [](unsigned word) { return word < 256; });
  };
  while (!has_zero(random::random_bits(seed, 0, 0))) ++seed;
  const Tensor x = device.empty({4});
  const auto drawn = [&](const auto& fill) {
    device.seed(seed);
    fill();
    return x.to_vector();
  };
  ASSERT_THAT(drawn([&] { fill_uniform(x); }), testing::Contains(0));
  EXPECT_THAT(drawn([&] { fill_bernoulli(x, 1e-30); }), testing::Each(0));
  EXPECT_THAT(drawn([&] { fill_bernoulli(x, 1 - 1e-12); }), testing::Each(1));
  EXPECT_THAT(drawn([&] { fill_normal(x); }), testing::Each(testing::FloatNear(0, 6)));
  EXPECT_THAT(drawn([&] { assign(x, dropout(full(device, {4}, 3), 0)); }), testing::Each(3));
  EXPECT_THAT(drawn([&] { assign(x, dropout(full(device, {4}, 3), 1)); }), testing::Each(0));
}

TEST_P(Draws, BadArgumentsAreRefusedAndTakeNoDraw) {
  const Device& device = shared_device(GetParam());
  const Floats expected = eager_sequence(device, 7, 1)[0];
  device.seed(7);
  const Tensor x = device.empty({2, 2});
  const double nan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_THAT([&] { fill_uniform(x, 2, 1); }, fails_with<InvalidArgument>("low <= high"));
  EXPECT_THAT([&] { fill_uniform(x, -3e38, 3e38); }, fails_with<InvalidArgument>("finite"));
  EXPECT_THAT([&] { fill_normal(x, nan); }, fails_with<InvalidArgument>("finite mean"));
  EXPECT_THAT([&] { fill_normal(x, 0, -1); }, fails_with<InvalidArgument>("deviation"));
  const Tensor half = device.empty({1}, {.dtype = DType::float16});
  EXPECT_THAT([&] { fill_uniform(half, 0, 1e5); }, fails_with<InvalidArgument>("largest float16"));
  EXPECT_THAT([&] { fill_uniform(half, 2048.5, 2050); }, fails_with<InvalidArgument>("no value"));
  EXPECT_THAT([&] { fill_normal(half, 0, 2e4); }, fails_with<InvalidArgument>("largest float16"));
  EXPECT_THAT([&] { fill_normal(x, 0, 1e38); }, fails_with<InvalidArgument>("largest float32"));
  EXPECT_THAT([&] { fill_bernoulli(x, nan); }, fails_with<InvalidArgument>("probability"));
  EXPECT_THAT([&] { fill_uniform(slice(x, 1, 0, 1)); }, fails_with<InvalidArgument>("gaps"));
  EXPECT_THAT([&] { fill_uniform(device.empty({1}, {.dtype = DType::int32})); },
              fails_with<InvalidArgument>("not int32"));
  EXPECT_EQ(uniform(device).to_vector(), expected);
}

using GpuDraws = OnGpu;

TEST_F(GpuDraws, AgreeWithTheCpu) {
  const auto draws_on = [](const Device& device) {
    device.seed(0xFEDCBA9876543210U);
    const Tensor x = device.empty({3, 1001});
    fill_uniform(slice(x, 0, 0, 1), -0.3, 1.7);
    fill_bernoulli(slice(x, 0, 1, 2), 0.3);
    fill_normal(slice(x, 0, 2, 3));
    return std::pair(bits_of(slice(x, 0, 0, 2)), slice(x, 0, 2, 3).to_vector());
  };
  const auto [cpu_exact, cpu_normal] = draws_on(shared_device("cpu"));
  const auto [gpu_exact, gpu_normal] = draws_on(shared_device("cuda"));
  EXPECT_EQ(gpu_exact, cpu_exact);
  EXPECT_THAT(gpu_normal, testing::Pointwise(testing::FloatNear(1e-5F), cpu_normal));
  for (const Bounds& bounds : narrow_bounds()) {
    EXPECT_EQ(draws_within(shared_device("cuda"), bounds),
              draws_within(shared_device("cpu"), bounds));
  }
}

// The known answers for philox4x32 with 10 rounds, from the authors' Random123 library.
TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_THAT(random::random_bits(0, 0, 0).word,
              ElementsAre(0x6627E8D5U, 0xE169C58DU, 0xBC57AC4CU, 0x9B00DBD8U));
  EXPECT_THAT(random::random_bits(~0ULL, ~0ULL, ~0ULL).word,
              ElementsAre(0x408F276DU, 0x41C83B0EU, 0xA20BC7C6U, 0x6D5451FDU));
  EXPECT_THAT(
      random::random_bits(0x299F31D0A4093822U, 0x0370734413198A2EU, 0x85A308D3243F6A88U).word,
      ElementsAre(0xD16CFE09U, 0x94FDCCEBU, 0x5001E420U, 0x24126EA1U));
}

}  // namespace
}  // namespace reprise::test
