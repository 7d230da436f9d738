#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "ops/optimizer/partition.h"
#include "tests/collective/each_rank.h"
#include "tests/collective/trainer.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using testing::FloatNear;
using testing::Pointwise;

void expect_tiled(const ops::Partition& partition, const std::vector<Layout>& parameters,
                  const ops::Partition::Options& options) {
  std::vector<std::int64_t> placed(parameters.size());
  for (const ops::Partition::Bucket& bucket : partition.buckets()) {
    std::int64_t end = 0;
    for (const std::size_t i : bucket.parameters) {
      const ops::ElementRange place = partition.place_of(i);
      EXPECT_GE(place.first, end);
      EXPECT_EQ(parameters[i].dtype, parameters[bucket.parameters.front()].dtype);
      end = place.first + place.count;
      for (int rank = 0; rank < options.ranks; ++rank) {
        const ops::ElementRange share = partition.share_of(i, rank);
        EXPECT_EQ(share.first, placed[i]);
        placed[i] += share.count;
        if (share.count == 0) continue;
        EXPECT_EQ((place.first + share.first) / bucket.width, rank);
        EXPECT_EQ((place.first + placed[i] - 1) / bucket.width, rank);
        EXPECT_TRUE(options.splits_parameters || share.count == place.count);
      }
    }
  }
  for (std::size_t i = 0; i < placed.size(); ++i) {
    EXPECT_EQ(placed[i], parameters[i].element_count());
  }
}

TEST(Partition, GivesEachElementToTheRankInWhoseRowItLies) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    std::vector<Layout> parameters(1 + below(12));
    for (Layout& layout : parameters) {
      layout = Layout::dense({below(40), 1 + below(9)},
                             below(3) == 0 ? DType::bfloat16 : DType::float32);
    }
    const ops::Partition::Options options{
        .ranks = 1 + below(7), .bucket_elements = below(600), .splits_parameters = seed % 2 == 0};
    expect_tiled(ops::Partition(parameters, options), parameters, options);
  }
}

// No size divides among the ranks, and one bias has fewer elements than there are ranks.
Recipe odd_recipe(decltype(Recipe::optimizer) optimizer, DType dtype = DType::float32) {
  return {.optimizer = std::move(optimizer), .widths = {37, 1, 13, 29}, .dtype = dtype};
}

Optimizer adamw_in_groups(const std::vector<Tensor>& parameters, const StepOptions& options) {
  const auto middle = parameters.end() - 1;
  return AdamW({{.parameters = {parameters.begin(), middle}},
                {.parameters = {middle, parameters.end()}, .rate = 0.02, .weight_decay = 0}},
               {.rate = 0.01, .epsilon = 1e-3}, options);
}

// Its update of an element depends on the whole parameter.
Optimizer normalized_momentum(const std::vector<Tensor>& parameters, const StepOptions& options) {
  const auto update = [](const Update& given) {
    const Tensor momentum = 0.9 * given.state.at("momentum") + given.gradient;
    const Tensor direction = momentum / (total_norm({momentum}) + 1e-3);
    return UpdateResult{given.parameter - given.rate * direction, {{"momentum", momentum}}};
  };
  return CustomOptimizer(parameters, {.update = update, .state = {"momentum"}, .rate = 0.05},
                         options);
}

// Trains on the batches from `first` up to `last`, of which this rank has its share.
void train_on(Trainer& trainer, const Communicator* ranks, std::int64_t first, std::int64_t last,
              bool recorded = true) {
  constexpr std::int64_t kRows = 12;
  const std::int64_t rows = ranks != nullptr ? kRows / ranks->size() : kRows;
  const std::int64_t offset = ranks != nullptr ? ranks->rank() * rows : 0;
  Program step = trainer.record();
  for (std::int64_t number = first; number < last; ++number) {
    const std::vector<Tensor> batch = trainer.batch(number * kRows + offset, rows);
    if (recorded) {
      step(batch[0], batch[1]);
    } else {
      trainer.learn(batch[0], batch[1]);
    }
  }
}

StepOptions together(StepOptions options, const Communicator& ranks, bool shard) {
  options.data_parallel = DataParallel{.ranks = ranks, .bucket_bytes = 2000, .shard = shard};
  return options;
}

Floats weights_after_training(const Device& device, const StepOptions& options,
                              const Recipe& recipe, bool recorded = true) {
  device.seed(1);
  Trainer trainer(device, options, recipe);
  train_on(trainer, options.data_parallel ? &options.data_parallel->ranks : nullptr, 0, 4,
           recorded);
  return trainer.weights();
}

// Rank 0's.
std::filesystem::path shared_path(const Communicator& ranks, const std::filesystem::path& own) {
  std::vector<std::uint8_t> bytes(own.native().begin(), own.native().end());
  const Tensor text = ranks.device().tensor(bytes, {std::ssize(bytes)});
  broadcast(ranks, text, 0);
  bytes = text.to_vector<std::uint8_t>();
  return std::string(bytes.begin(), bytes.end());
}

REPRISE_IN_A_JOB(SeveralRanksSharding);

TEST_P(SeveralRanksSharding, GiveTheWeightsOfOneProcess) {
  const Communicator ranks = join();
  const StepOptions all{.schedule = constant_schedule(3),
                        .clip_norm = 0.05,
                        .accumulation_steps = 2,
                        .loss_scaling = LossScaling{}};
  for (const Recipe& recipe : {odd_recipe(Recipe().optimizer), odd_recipe(adamw_in_groups),
                               odd_recipe(normalized_momentum)}) {
    for (const StepOptions& options : {StepOptions{}, all}) {
      const Floats alone = weights_after_training(open(), options, recipe);
      for (const bool recorded : {false, true}) {
        const Floats sharded = weights_after_training(
            ranks.device(), together(options, ranks, true), recipe, recorded);
        EXPECT_THAT(sharded, Pointwise(FloatNear(2e-6F), alone));
        expect_on_all_ranks(ranks, sharded);
      }
    }
  }
}

TEST_P(SeveralRanksSharding, GiveTheUnshardedWeightsIn16Bits) {
  const Communicator ranks = join();
  const Recipe recipe = odd_recipe(adamw_in_groups, DType::bfloat16);
  const Floats sharded = weights_after_training(ranks.device(), together({}, ranks, true), recipe);
  const Floats whole = weights_after_training(ranks.device(), together({}, ranks, false), recipe);
  // Two addends have one sum. More may round a weight the other way.
  EXPECT_THAT(sharded, Pointwise(FloatNear(ranks.size() == 2 ? 0 : 4e-3F), whole));
  expect_on_all_ranks(ranks, sharded);
}

TEST_P(SeveralRanksSharding, EachKeepLittleMoreThanTheirShare) {
  const Communicator ranks = join();
  const auto state_bytes = [&](bool shard) {
    const Trainer trainer(ranks.device(),
                          {.data_parallel = DataParallel{.ranks = ranks, .shard = shard}},
                          {.optimizer = adamw_in_groups, .widths = {3001, 5, 301, 24}});
    const std::vector<TagUsage> tags = ranks.device().memory().tags;
    return static_cast<double>(std::ranges::find(tags, "optimizer", &TagUsage::tag)->live_bytes);
  };
  EXPECT_LE(state_bytes(true), state_bytes(false) * 1.1 / ranks.size());
}

TEST_P(SeveralRanksSharding, ResumeFromOneProcessAndTheReverse) {
  const Communicator ranks = join();
  const ScratchFolder folder;
  const std::filesystem::path path = shared_path(ranks, folder / "sharded");
  // Both saves come in the middle of an accumulation.
  const StepOptions options{.clip_norm = 1, .accumulation_steps = 2};
  for (const Recipe& recipe : {odd_recipe(adamw_in_groups), odd_recipe(normalized_momentum)}) {
    Trainer unbroken(open({.seed = 1}), options, recipe);
    train_on(unbroken, nullptr, 0, 3);
    save_checkpoint(folder / "alone", unbroken.state());
    train_on(unbroken, nullptr, 3, 8);

    Trainer sharded(ranks.device(), together(options, ranks, true), recipe);
    load_checkpoint(folder / "alone", sharded.state(), {.allow_extra = false});
    train_on(sharded, &ranks, 3, 5);
    save_checkpoint(path, sharded.state());

    Trainer resumed(open({.seed = 2}), options, recipe);
    load_checkpoint(path, resumed.state(), {.allow_extra = false});
    train_on(resumed, nullptr, 5, 8);
    EXPECT_THAT(resumed.weights(), Pointwise(FloatNear(2e-6F), unbroken.weights()));
    // Rank 0's folder must last until all have read it.
    expect_on_all_ranks(ranks, resumed.weights());
  }
}

// Two optimizers whose states have the same names, of which some shards are empty.
NamedTensors state_of_two(const Device& device, const StepOptions& options) {
  NamedTensors state;
  std::vector<Optimizer> optimizers;
  for (const std::int64_t size : {1000, 2000}) {
    const std::vector weights{parameter(device, "a", {size}), parameter(device, "b", {size})};
    optimizers.push_back(AdamW(weights, {}, options));
    optimizers.back().step({arange(device, static_cast<double>(size), {.dtype = DType::float32}),
                            full(device, {size}, 2)});
  }
  for (const Optimizer& optimizer : optimizers) state.merge(optimizer.state());
  return state;
}

TEST_P(SeveralRanksSharding, SaveAllOfSeveralOptimizersThatHaveEnded) {
  const Communicator ranks = join();
  const ScratchFolder folder;
  const std::filesystem::path path = shared_path(ranks, folder / "sharded");
  save_checkpoint(path, state_of_two(ranks.device(), together({}, ranks, true)));
  save_checkpoint(folder / "alone", state_of_two(ranks.device(), {}));
  const NamedTensors sharded = read_checkpoint(path, ranks.device());
  const NamedTensors alone = read_checkpoint(folder / "alone", ranks.device());
  ASSERT_EQ(sharded.size(), alone.size());
  for (const auto& [name, tensor] : alone) {
    const auto values = [](const Tensor& x) { return cast(x, DType::float32).to_vector(); };
    EXPECT_EQ(values(sharded.at(name)), values(tensor)) << name;
  }
  ranks.check_same("the end of reading", "");
}

TEST_P(SeveralRanksSharding, SaveAllOfOneOptimizerThatHasEndedButNoCopies) {
  const Communicator ranks = join();
  const ScratchFolder folder;
  const std::filesystem::path path = shared_path(ranks, folder / "sharded");
  NamedTensors state =
      AdamW({parameter(ranks.device(), "a", {1000})}, {}, together({}, ranks, true)).state();
  save_checkpoint(path, state);
  EXPECT_EQ(read_checkpoint(path, ranks.device()).at("optimizer.mean.a").shape(), Shape{1000});
  for (auto& [name, tensor] : state) tensor = clone(tensor);
  EXPECT_THAT([&] { save_checkpoint(path, state); },
              fails_with<InvalidArgument>("copies of a sharded optimizer's state"));
  ranks.check_same("the end of reading", "");
}

TEST_P(SeveralRanksSharding, AreAllToldOfAFailedSaveAndGoOn) {
  const Communicator ranks = join();
  const ScratchFolder folder;
  Trainer trainer(ranks.device(), together({}, ranks, true), odd_recipe(adamw_in_groups));
  const auto save_nowhere = [&] { save_checkpoint(folder / "absent/run", trainer.state()); };
  const auto only_rank_0_saves = [&] {
    if (ranks.rank() == 0) {
      save_checkpoint(folder / "run", trainer.state());
    } else {
      train_on(trainer, &ranks, 0, 1);
    }
  };
  if (ranks.rank() == 0) {
    EXPECT_THAT(save_nowhere, fails_with<FileError>("absent/run"));
  } else {
    EXPECT_THAT(save_nowhere, fails_with<CommunicationError>("saving", "absent/run"));
  }
  EXPECT_THAT(only_rank_0_saves, fails_with<CommunicationError>("every rank must save"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));

  const Floats before = trainer.weights();
  train_on(trainer, &ranks, 0, 1);
  EXPECT_NE(trainer.weights(), before);
  expect_on_all_ranks(ranks, trainer.weights());
}

}  // namespace
}  // namespace reprise::test
