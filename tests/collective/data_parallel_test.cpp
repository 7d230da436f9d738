#include <gmock/gmock.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reprise/reprise.h"
#include "tests/collective/each_rank.h"
#include "tests/collective/trainer.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

// The weights after six steps on part `part` of each batch of `parts`. Eager without `options`.
Floats train(const Device& device, const StepOptions& step_options, int part, int parts,
             std::int64_t rows, const std::optional<ProgramOptions>& options) {
  device.seed(1);
  Trainer trainer(device, step_options);
  Program step = trainer.record(options.value_or(ProgramOptions{}));
  for (std::int64_t number = 0; number < 6; ++number) {
    const std::vector<Tensor> batch = trainer.batch((number * parts + part) * rows, rows);
    if (options) {
      step(batch[0], batch[1]);
    } else {
      trainer.learn(batch[0], batch[1]);
    }
  }
  return trainer.weights();
}

Floats train_together(const DataParallel& how, StepOptions step_options,
                      const std::optional<ProgramOptions>& options = ProgramOptions{}) {
  step_options.data_parallel = how;
  return train(how.ranks.device(), step_options, how.ranks.rank(), how.ranks.size(), kRowsEach,
               options);
}

Floats train_alone(const Device& device, int ranks, const StepOptions& step_options) {
  return train(device, step_options, 0, 1, kRowsEach * ranks, ProgramOptions{});
}

// Two layers' gradients.
constexpr std::size_t kSmallBucketBytes = 2 * (kWidth + 1) * kWidth * sizeof(float);

REPRISE_ON_EACH_RANK(DataParallelTraining);

TEST_P(DataParallelTraining, MatchesOneProcessOnTheJoinedBatch) {
  const Communicator ranks = join();
  for (const StepOptions& options :
       {StepOptions{},
        {.clip_norm = 0.05, .accumulation_steps = 2, .loss_scaling = LossScaling{}}}) {
    const Floats alone = train_alone(open(), ranks.size(), options);
    const DataParallel how{.ranks = ranks, .bucket_bytes = kSmallBucketBytes};
    const Floats together = train_together(how, options);
    EXPECT_THAT(together, Pointwise(FloatNear(1e-6F), alone));
    expect_on_all_ranks(ranks, together);
    EXPECT_THAT(train_together(how, options, std::nullopt), Pointwise(FloatNear(1e-6F), alone));
    EXPECT_EQ(train_together(how, options, ProgramOptions{.without = {Pass::bucket_gradients}}),
              together);
    // The tolerance is far less than what the other ranks' rows change.
    EXPECT_THAT(train_alone(open(), ranks.size() + 1, options),
                testing::Not(Pointwise(FloatNear(1e-4F), alone)));
  }
}

TEST_P(DataParallelTraining, GradientsMayTravelInBfloat16) {
  const Communicator ranks = join();
  const StepOptions options{.clip_norm = 1};
  const Floats together = train_together({.ranks = ranks, .dtype = DType::bfloat16}, options);
  EXPECT_THAT(together, Pointwise(FloatNear(2e-3F), train_alone(open(), ranks.size(), options)));
  expect_on_all_ranks(ranks, together);
  EXPECT_THAT([&] { (void)train_together({.ranks = ranks, .dtype = DType::float16}, {}); },
              fails_with<InvalidArgument>("float32 or bfloat16"));
}

REPRISE_IN_A_JOB(SeveralRanksTraining);

TEST_P(SeveralRanksTraining, AreToldIfTheirOptimizersDiffer) {
  const Communicator ranks = join();
  const Tensor weight = track_gradient(ranks.device().zeros({3}));
  const double rate = ranks.rank() == 1 ? 0.5 : 0.25;
  EXPECT_THAT([&] { Sgd({weight}, {.rate = rate}, {.data_parallel = DataParallel{ranks}}); },
              fails_with<CommunicationError>("the optimizer", "a rate of 0.25", "a rate of 0.5"));
  EXPECT_THAT([&] { Sgd({weight}, {.momentum = rate}, {.data_parallel = DataParallel{ranks}}); },
              fails_with<CommunicationError>("momentum 0.25", "momentum 0.5"));
  const DataParallel unlike{.ranks = ranks, .shard = ranks.rank() == 1};
  EXPECT_THAT([&] { Sgd({weight}, {}, {.data_parallel = unlike}); },
              fails_with<CommunicationError>("is not sharded", "is sharded"));
}

TEST_P(SeveralRanksTraining, AllSkipTheBadLabelOfOneAndAreToldAtOneCall) {
  const Communicator ranks = join();
  const Device& device = ranks.device();
  for (const int way : {0, 1, 2, 3}) {
    const bool recorded = way % 2 == 1;
    const DataParallel how{.ranks = ranks,
                           .dtype = recorded ? DType::float32 : DType::bfloat16,
                           .bucket_bytes = kSmallBucketBytes,
                           .shard = way >= 2};
    Trainer trainer(device, {.data_parallel = how});
    Program program = trainer.record();
    const std::vector<Tensor> batch = trainer.batch(ranks.rank() * kRowsEach, kRowsEach);
    const Tensor bad = ranks.rank() == 1 ? batch[1] + kWidth : batch[1];
    const auto step = [&](const Tensor& labels) {
      if (recorded) {
        program(batch[0], labels);
      } else {
        trainer.learn(batch[0], labels);
      }
    };
    const auto is_told = fails_with<IndexOutOfRange>(ranks.rank() == 1 ? "is outside" : "rank");
    const Floats before = trainer.weights();
    step(bad);
    EXPECT_THAT([&] { device.wait(); }, is_told);
    EXPECT_EQ(trainer.weights(), before);

    // Only rank 0 looks, as when it alone prints the loss.
    step(bad);
    if (ranks.rank() == 0) {
      EXPECT_THAT([&] { device.wait(); }, is_told);
    }
    int steps_behind = 0;
    const auto go_on = [&] {
      for (; steps_behind < 1000; ++steps_behind) step(batch[1]);
    };
    EXPECT_THAT(go_on, is_told);
    ranks.check_same("the call that threw", std::to_string(steps_behind));
    EXPECT_EQ(trainer.weights(), before);

    step(batch[1]);
    EXPECT_NE(trainer.weights(), before);
    expect_on_all_ranks(ranks, trainer.weights());
  }
}

std::vector<std::size_t> collectives_of(const Profile& profile) {
  std::vector<std::size_t> indices;
  for (std::size_t i = 0; i < profile.nodes.size(); ++i) {
    if (profile.nodes[i].communicates) indices.push_back(i);
  }
  return indices;
}

// Whether a node of `layer`'s backward pass, by name, is among all that node `last` waits for.
bool waits_for(const Profile& profile, std::size_t last, const std::string& layer) {
  std::vector<bool> awaited(profile.nodes.size());
  awaited[last] = true;
  for (std::size_t i = last + 1; i-- > 0;) {
    const NodeProfile& node = profile.nodes[i];
    if (!awaited[i]) continue;
    if (node.phase == Phase::backward && node.name.starts_with(layer)) return true;
    for (const std::size_t earlier : node.predecessors) awaited[earlier] = true;
  }
  return false;
}

// Where the carrier can be captured.
REPRISE_IN_A_JOB(CapturedCollectives);

TEST_P(CapturedCollectives, BucketsHaveALaneOfTheirOwnBesideTheBackwardPass) {
  const Communicator ranks = join();
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const std::size_t bucket_bytes = kSmallBucketBytes / 4 * size_bytes(dtype);
    Trainer trainer(ranks.device(), {.data_parallel = DataParallel{ranks, dtype, bucket_bytes}});
    const std::vector<Tensor> batch = trainer.batch(0, kRowsEach);
    // With no memory to spare, each reuse of it is a dependence.
    Program step = trainer.record(
        {.memory_budget_bytes = trainer.record({.serial = true}).plan(batch).arena_bytes()});
    const Profiler profiler(step, {.every = 1, .warm_up = 0});
    for (int i = 0; i < 4; ++i) step(batch[0], batch[1]);
    const Profile profile = profiler.report();

    const std::vector<std::size_t> buckets = collectives_of(profile);
    ASSERT_EQ(buckets.size(), 2);
    EXPECT_FALSE(waits_for(profile, buckets[0], "layer0"));
    EXPECT_TRUE(waits_for(profile, buckets[1], "layer0"));
    const NodeProfile& first = profile.nodes[buckets[0]];
    EXPECT_THAT(first.reads.front(), HasSubstr(to_string(dtype)));
    EXPECT_GT(first.time.alone.calls, 0);
    for (const NodeProfile& node : profile.nodes) {
      EXPECT_EQ(node.segment, 0);
      EXPECT_EQ(node.lane == first.lane, node.communicates) << node.name;
      EXPECT_NE(node.op, "copy") << node.name;
    }
  }
}

TEST_P(SeveralRanksTraining, GetOneReportOfTheSlowest) {
  const Communicator ranks = join();
  // Each rank has 10 us of work, and rank 1 has 30. A collective runs from 6 us to 40.
  Profile own{.device = "cpu", .inputs = std::to_string(ranks.rank()), .steps = 1};
  own.step.alone = own.step.as_run = {.calls = 1, .median = Microseconds(40)};
  own.nodes = {{.name = "work", .typical = {{}, Microseconds(ranks.rank() == 1 ? 30 : 10)}},
               {.name = "sum",
                .lane = 1,
                .communicates = true,
                .typical = {Microseconds(6), Microseconds(40)}}};
  const ScratchFolder folder;
  ranks.merge(own).save(folder / "profile.json");
  const Profile merged = Profile::load(folder / "profile.json");

  EXPECT_EQ(merged.rank, 1);
  EXPECT_EQ(merged.inputs, "1");
  ASSERT_EQ(std::ssize(merged.ranks), ranks.size());
  EXPECT_EQ(merged.ranks[0].exposed, Microseconds(30));
  EXPECT_EQ(merged.ranks[1].exposed, Microseconds(10));
  EXPECT_EQ(merged.ranks[1].communication, Microseconds(34));
  EXPECT_THAT(merged.table(), HasSubstr("ranks is rank 1"));
  EXPECT_THAT(merged.table(), HasSubstr("10.00 us is exposed"));
}

}  // namespace
}  // namespace reprise::test
