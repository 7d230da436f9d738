// What a closure, a step or a load leaves behind when it fails.

#include <gmock/gmock.h>

#include <atomic>
#include <random>
#include <set>
#include <stdexcept>
#include <utility>
#include <vector>

#include "reprise/reprise.h"
#include "tensor/byte_set.h"
#include "tests/faults/injection.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using Floats = std::vector<float>;

/// A node that runs at every step, after all before it.
class Fuse {
 public:
  void record(const Device& device) {
    device.exec("fuse", {}, [this](Context&) {
      if (std::exchange(lit_, false)) throw std::runtime_error("blown");
    });
  }

  template <class Step>
  void blow_in(const Step& step) {
    lit_ = true;
    EXPECT_THAT(step, fails_with<ClosureError>("blown"));
  }

 private:
  bool lit_ = false;
};

auto is_refused() {
  return fails_with<InvalidState>("is invalid", "a step failed part way", "\"fuse\"", "blown");
}

REPRISE_ON_EACH_DEVICE(FailedSteps);

TEST_P(FailedSteps, WhatTheyWriteCannotBeUsedUntilACheckpointIsLoaded) {
  const Device device = open();
  const ScratchFolder folder;
  const Tensor early = parameter(device, "early", {1});
  const Tensor late = device.zeros({1});
  const Tensor only_read = device.tensor(Floats{2}, {1});
  early.upload(Floats{0});
  const NamedTensors state{{"early", early}, {"late", late}};
  Fuse fuse;
  Program step = device.record([&] {
    assign(early, stop_gradient(early) + only_read);
    fuse.record(device);
    assign(late, late + 1);
  });
  Program reader = device.record([](const Tensor& x) { return x + 1; });
  step();
  save_checkpoint(folder / "good", state);
  fuse.blow_in([&] { step(); });

  EXPECT_THAT([&] { (void)early.item(); }, fails_with<InvalidState>("tensor \"early\""));
  for (const Tensor& written : {early, late}) {
    EXPECT_THAT([&] { (void)written.to_vector(); }, is_refused());
    EXPECT_THAT([&] { (void)written.data(); }, is_refused());
    EXPECT_THAT([&] { (void)written.to(Device::open("cpu")); }, is_refused());
    EXPECT_THAT([&] { (void)(written + 1); }, is_refused());
    EXPECT_THAT([&] { Readback(device).add(written); }, is_refused());
    EXPECT_THAT([&] { device.exec("peek", {.writes = {written}}, [](Context&) {}); }, is_refused());
    EXPECT_THAT([&] { reader(written); }, is_refused());
  }
  EXPECT_THAT([&] { step(); }, is_refused());
  EXPECT_THAT([&] { save_checkpoint(folder / "good", state); }, is_refused());
  EXPECT_EQ(only_read.item(), 2);

  load_checkpoint(folder / "good", {{"early", early}}, {.allow_extra = true});
  EXPECT_THAT([&] { step(); }, is_refused());
  load_checkpoint(folder / "good", state);
  step();
  EXPECT_EQ(early.item(), 4);
  EXPECT_EQ(late.item(), 2);
}

TEST_P(FailedSteps, OnlyTheElementsThatTheyWriteAreInvalidAndEachMustBeOverwritten) {
  const Device device = open();
  const Tensor matrix = device.zeros({2, 3});
  const auto columns = [&](int begin, int end) { return slice(matrix, 1, begin, end); };
  Fuse fuse;
  Program step = device.record([&] {
    assign(columns(0, 2), columns(0, 2) + 1);
    fuse.record(device);
  });
  fuse.blow_in([&] { step(); });
  EXPECT_EQ(columns(2, 3).to_vector(), (Floats{0, 0}));
  assign(columns(0, 1), 5);
  EXPECT_EQ(columns(0, 1).to_vector(), (Floats{5, 5}));
  slice(matrix, 0, 0, 1).upload(Floats{6, 7, 8});
  EXPECT_THAT([&] { step(); }, is_refused());
  assign(columns(1, 2), 9);
  step();
  EXPECT_EQ(matrix.to_vector(), (Floats{7, 10, 8, 6, 10, 0}));
}

TEST_P(FailedSteps, WrittenInputsAndDestinationsAreInvalidUntilAStepOverwritesThem) {
  const Device device = open();
  const Tensor input = device.zeros({1});
  const Tensor destination = device.zeros({1});
  Fuse fuse;
  Program step = device.record([&](const Tensor& x) {
    assign(x, 3);
    fuse.record(device);
    keep("twice", x + x);
    return x * x;
  });
  step.run_into({input}, {destination});
  fuse.blow_in([&] { step.run_into({input}, {destination}); });
  EXPECT_THAT([&] { (void)input.item(); }, is_refused());
  EXPECT_THAT([&] { (void)destination.item(); }, is_refused());
  EXPECT_THROW((void)step.kept("twice"), InvalidState);
  step.run_into({input}, {destination});
  EXPECT_EQ(input.item(), 3);
  EXPECT_EQ(destination.item(), 9);
}

TEST_P(FailedSteps, BorrowedMemoryIsLeftToItsOwner) {
  const Device device = open();
  const Tensor owner = device.zeros({1});
  const Tensor borrowed = device.borrow(owner.data(), owner.layout());
  Fuse fuse;
  Program step = device.record([&] {
    assign(borrowed, borrowed + 1);
    fuse.record(device);
  });
  fuse.blow_in([&] { step(); });
  owner.upload(Floats{10});
  step();
  EXPECT_EQ(borrowed.item(), 11);
}

REPRISE_ON_EACH_DEVICE(FailedLoads);

TEST_P(FailedLoads, ChangeNothingOrLeaveAllTheirTensorsInvalid) {
  const Device device = open();
  const ScratchFolder folder;
  const NamedTensors tensors{{"a", device.tensor(Floats{1}, {1})},
                             {"b", device.tensor(Floats{2}, {1})}};
  save_checkpoint(folder / "file", tensors);
  std::set<Floats> outcomes;
  for (std::size_t number = 0; number == 0 || struck_at(); ++number) {
    for (const auto& [name, tensor] : tensors) tensor.upload(Floats{0});
    arm({Operation::file_call, Effect::fail_once}, number);
    try {
      load_checkpoint(folder / "file", tensors);
    } catch (const FileError&) {
      EXPECT_TRUE(struck_at());
    }
    disarm();
    Floats readable;
    for (const auto& [name, tensor] : tensors) {
      try {
        readable.push_back(tensor.item());
      } catch (const InvalidState& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("loading a checkpoint failed part way"));
      }
    }
    outcomes.insert(readable);
  }
  EXPECT_EQ(outcomes, (std::set<Floats>{{}, {0, 0}, {1, 2}}));
}

REPRISE_ON_EACH_DEVICE(FailedCaptures);

TEST_P(FailedCaptures, NameTheClosureAndTheSameProgramIsCapturedAgain) {
  const Device device = open();
  const Event event = device.compute_stream().record();
  struct Mistake {
    std::string message;
    Closure make;
  };
  const std::vector<Mistake> mistakes{
      {"bad luck", [](Context&) { throw std::runtime_error("bad luck"); }},
      {"not a std::exception", [](Context&) { throw 7; }},
      {"Device::wait cannot be captured", [&](Context&) { device.wait(); }},
      {"Stream::wait cannot be captured", [](Context& context) { context.stream().wait(); }},
      {"Event::wait cannot be captured", [&](Context&) { event.wait(); }},
      {"Device::reserve cannot be captured", [&](Context&) { (void)device.reserve(8); }},
      {"inside a capturable closure", [&](Context&) { (void)device.zeros({1}); }}};
  for (const Mistake& mistake : mistakes) {
    const Tensor total = device.zeros({1});
    std::atomic<bool> fixed = false;
    Program step = device.record([&] {
      assign(total, total + 1);
      device.exec("culprit", {.reads = {total}, .capturable = true}, [&](Context& context) {
        if (!fixed) mistake.make(context);
      });
    });
    EXPECT_THAT([&] { step(); },
                fails_with<Error>("\"culprit\" (recovery_test.cpp:", mistake.message));
    fixed = true;
    // A GPU calls the closure before the step starts, and the CPU in the middle of it.
    if (!on_gpu()) total.upload(Floats{0});
    step();
    EXPECT_EQ(total.item(), 1) << mistake.message;
  }
}

TEST(ByteSet, AgreesWithASetOfEachByte) {
  const std::vector<std::byte> memory(256);
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  const auto below = [&](unsigned limit) { return static_cast<std::int64_t>(random() % limit); };
  runtime::ByteSet set;
  std::set<std::int64_t> model;
  for (int turn = 0; turn < 5000; ++turn) {
    const std::int64_t first = below(60);
    const Layout layout{
        .dtype = DType::float16, .shape = {below(5), below(5)}, .strides = {below(9), below(9)}};
    const runtime::Elements elements{&memory[first], layout};
    std::set<std::int64_t> bytes;
    for (std::int64_t index = 0; index < layout.element_count(); ++index) {
      const std::int64_t at = first + 2 * (index / layout.shape[1] * layout.strides[0] +
                                           index % layout.shape[1] * layout.strides[1]);
      bytes.insert({at, at + 1});
    }
    ASSERT_EQ(set.overlaps(elements),
              std::ranges::any_of(bytes, [&](std::int64_t at) { return model.contains(at); }));
    if (below(4) == 0) {
      set.add(elements);
      model.merge(bytes);
    } else {
      set.remove(elements);
      std::erase_if(model, [&](std::int64_t at) { return bytes.contains(at); });
    }
    ASSERT_EQ(set.empty(), model.empty());
  }
}

}  // namespace
}  // namespace reprise::test
