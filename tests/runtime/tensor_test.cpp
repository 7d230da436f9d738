#include <array>
#include <memory>

#include "reprise/ops.h"
#include "tests/runtime/fixtures.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

REPRISE_ON_EACH_DEVICE(Tensors);

TEST_P(Tensors, AnUploadedRangeMayBeReusedAtOnce) {
  const Tensor x = shared_device(GetParam()).empty({3}, {.dtype = DType::int64});
  std::array<std::int64_t, 3> values{1, -2, std::int64_t{1} << 40U};
  x.upload(values);
  values.fill(0);
  EXPECT_THAT(x.to_vector<std::int64_t>(), testing::ElementsAre(1, -2, std::int64_t{1} << 40U));
}

TEST_P(Tensors, StridedTensorsAreReadInRowMajorOrder) {
  const Tensor x = ramp(shared_device(GetParam()), {2, 3});
  EXPECT_EQ(transpose(x).to_vector(), (Floats{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(slice(x, 1, 1, 3).to_vector(), (Floats{1, 2, 4, 5}));
  EXPECT_EQ(broadcast_to(slice(x, 1, 2, 3), {2, 2}).to_vector(), (Floats{2, 2, 5, 5}));
  EXPECT_EQ(slice(x, 1, 3, 3).to_vector(), Floats{});
  EXPECT_EQ(x.view(Layout::dense({}), 16).item(), 4);
}

TEST_P(Tensors, AViewSharesMemoryAndKeepsItAlive) {
  Tensor whole = ramp(open(), {4});
  const Tensor part = whole.view(Layout::dense({2}), 4);
  part.upload(Floats{8, 9});
  EXPECT_EQ(whole.to_vector(), (Floats{0, 8, 9, 3}));
  whole = {};
  EXPECT_EQ(part.to_vector(), (Floats{8, 9}));
}

TEST_P(Tensors, AViewMustFitAndBeAligned) {
  const Tensor x = ramp(shared_device(GetParam()), {4});
  EXPECT_THAT([&] { (void)x.view(Layout::dense({4}), 4); },
              fails_with<InvalidArgument>("does not fit", "tensor_test.cpp:"));
  EXPECT_THAT([&] { (void)x.view(Layout::dense({1}), SIZE_MAX); },
              fails_with<InvalidArgument>("does not fit"));
  EXPECT_THAT([&] { (void)x.view(Layout::dense({1}), 2); },
              fails_with<InvalidArgument>("not aligned"));
}

TEST_P(Tensors, AViewOfAnInputIsAlignedByTheInputsAddress) {
  const Device& device = shared_device(GetParam());
  const Tensor odd = slice(device.tensor(std::array{0, 1, 7, 0}, {4}), 0, 1, 4);
  const auto wide_from = [&](std::size_t offset_bytes) {
    return device.record([offset_bytes](const Tensor& x) {
      return x.view(Layout::dense({}, DType::int64), offset_bytes);
    })(odd);
  };
  EXPECT_THAT([&] { wide_from(0); }, fails_with<InvalidArgument>("not aligned"));
  EXPECT_EQ(wide_from(4).item<std::int64_t>(), 7);
}

TEST_P(Tensors, BorrowedMemoryIsUsedInPlaceAndItsOwnerLivesAsLong) {
  const Device& device = shared_device(GetParam());
  auto owner = std::make_shared<Tensor>(ramp(device, {4}));
  const std::weak_ptr<Tensor> watch = owner;
  Tensor tail = slice(device.borrow(owner->data(), Layout::dense({4}), owner), 0, 2, 4);
  owner.reset();
  tail.upload(Floats{8, 9});
  ASSERT_FALSE(watch.expired());
  EXPECT_EQ(watch.lock()->to_vector(), (Floats{0, 1, 8, 9}));
  tail = {};
  EXPECT_TRUE(watch.expired());
}

TEST_P(Tensors, BorrowingRefusesPointersThatCannotServe) {
  const Device& device = shared_device(GetParam());
  const Reservation block = device.reserve(64);
  EXPECT_THAT([&] { (void)device.borrow(nullptr, Layout::dense({1})); },
              fails_with<InvalidArgument>("null"));
  EXPECT_THAT([&] { (void)device.borrow(&block.bytes()[1], Layout::dense({1})); },
              fails_with<InvalidArgument>("not aligned"));
  EXPECT_EQ(device.borrow(nullptr, Layout::dense({0})).to_vector(), Floats{});
  if (!on_gpu()) return;
  float on_host = 0;
  EXPECT_THAT([&] { (void)device.borrow(&on_host, Layout::dense({1})); },
              fails_with<InvalidArgument>("memory of cpu"));
  EXPECT_THAT([&] { (void)shared_device("cpu").borrow(block.data(), Layout::dense({1})); },
              fails_with<InvalidArgument>("memory of cuda:0"));
}

TEST_P(Tensors, ToCopiesBetweenEveryPairOfDevices) {
  std::vector devices{shared_device("cpu"), shared_device(GetParam())};
  for (const DeviceProperties& hardware : list_devices()) {
    if (hardware.id.kind == devices[1].id().kind) {
      devices.push_back(Device::open(to_string(hardware.id)));
    }
  }
  for (const Device& from : devices) {
    for (const Device& to : devices) {
      const Tensor source = ramp(from, {2, 3});
      const Tensor copy = transpose(source).to(to);
      source.upload(Floats(6));
      EXPECT_TRUE(copy.device() == to);
      EXPECT_EQ(copy.to_vector(), (Floats{0, 3, 1, 4, 2, 5}))
          << to_string(from.id()) << " to " << to_string(to.id());
    }
  }
}

TEST_P(Tensors, WrongShapesAndDtypesAreNamedAndChangeNothing) {
  const Device& device = shared_device(GetParam());
  const Tensor x = ramp(device, {2, 2});
  EXPECT_THAT([&] { x.upload(Floats(3)); },
              fails_with<InvalidArgument>("[2, 2] has 4 elements, but 3", "tensor_test.cpp:"));
  EXPECT_THAT([&] { x.upload(std::array<std::int32_t, 4>{}); },
              fails_with<InvalidArgument>("holds float32, not int32"));
  EXPECT_THAT([&] { transpose(x).upload(Floats(4)); }, fails_with<InvalidArgument>("not dense"));
  EXPECT_THAT([&] { (void)x.to_vector<std::uint8_t>(); },
              fails_with<InvalidArgument>("holds float32, not uint8"));
  EXPECT_THAT([&] { (void)x.item(); }, fails_with<InvalidArgument>("not a single element"));
  EXPECT_THAT([&] { (void)device.empty({-1}); }, fails_with<InvalidArgument>("[-1]"));
  EXPECT_THAT([] { (void)Tensor().to_vector(); }, fails_with<InvalidArgument>("undefined"));
  EXPECT_EQ(x.to_vector(), (Floats{0, 1, 2, 3}));
}

TEST_P(Tensors, OperandsOfAnotherDeviceAreRefused) {
  const Device& device = shared_device(GetParam());
  const Tensor x = ramp(device, {2});
  const Tensor foreign = ramp(open(), {2});
  const auto refused = fails_with<InvalidArgument>("another Device opened on");
  EXPECT_THAT([&] { (void)(x + foreign); }, refused);
  EXPECT_THAT([&] { exec_copy("copy", x, foreign); }, refused);
  EXPECT_THAT([&] { device.record([](const Tensor& y) { return y; })(foreign); }, refused);
  EXPECT_THAT([&] { device.record([&] { return foreign + foreign; })(); }, refused);
  EXPECT_THAT([&] { device.record([&] { return Tensor(foreign); })(); }, refused);
  EXPECT_THAT([&] { device.record([&] { keep("kept", foreign); })(); }, refused);
  if (!on_gpu()) return;
  EXPECT_THAT([&] { (void)(x + ramp(shared_device("cpu"), {2})); },
              fails_with<InvalidArgument>("runs on cuda:0", "is on cpu", "Tensor::to"));
}

TEST_P(Tensors, TheHostCannotUseValuesWhileRecording) {
  const Device& device = shared_device(GetParam());
  const Tensor weight = row(device, {5});
  const auto recorded = [&](auto body) { return [&, body] { device.record(body)(weight); }; };
  EXPECT_THAT(recorded([](const Tensor& x) { (void)(x + x).item(); }),
              fails_with<InvalidState>("\"add\"", "being recorded", "tensor_test.cpp:"));
  EXPECT_THAT(recorded([&](const Tensor&) { (void)weight.to_vector(); }),
              fails_with<InvalidState>("being recorded"));
  EXPECT_THAT(recorded([](const Tensor& x) { (void)x.data(); }),
              fails_with<InvalidState>("\"input 0\"", "being recorded"));
  EXPECT_THAT(recorded([&](const Tensor&) { weight.upload(Floats{1}); }),
              fails_with<InvalidState>("upload", "cannot be recorded"));
  EXPECT_THAT(recorded([&](const Tensor& x) { (void)x.to(device); }),
              fails_with<InvalidState>("cannot be recorded"));
  EXPECT_EQ((weight + weight).item(), 10);
}

TEST_P(Tensors, ATensorThatWasNotKeptIsNamed) {
  const Device& device = shared_device(GetParam());
  Tensor hidden;
  Program step = device.record([&](const Tensor& x) {
    const Scope scope("block");
    hidden = x + x;
    return hidden + x;
  });
  EXPECT_EQ(step(row(device, {1})).item(), 3);
  const auto refused = fails_with<InvalidState>("\"block/add\"", "was not kept", "keep()");
  EXPECT_THAT([&] { (void)hidden.item(); }, refused);
  EXPECT_THAT([&] { (void)(hidden + hidden); }, refused);
  EXPECT_THAT([&] { step(hidden); }, refused);
  EXPECT_THAT([&] { device.record([&] { return hidden + hidden; })(); }, refused);
}

TEST_P(Tensors, APlanNamesAnEmptyTensorAfterItsFirstWriter) {
  const Device& device = shared_device(GetParam());
  Program step = device.record([&](const Tensor& x) {
    Tensor result = device.empty(x.shape());
    for (const char* const name : {"first", "second"}) {
      device.exec(name, {.writes = {result}}, [](Context&) {});
    }
    return result;
  });
  EXPECT_THAT(step.plan({row(device, {1})}).text(), testing::ContainsRegex("\nb1 +first "));
}

TEST_P(Tensors, KeepTakesTheValueOfThatMomentAtEveryStep) {
  const Device& device = shared_device(GetParam());
  Program step = device.record([](const Tensor& x) {
    const Tensor twice = x + x;
    keep("before", twice);
    assign(twice, x);
    keep("after", twice);
  });
  EXPECT_THAT([&] { (void)step.kept("before"); }, fails_with<InvalidState>("no step has run"));
  step(row(device, {1}));
  const Tensor first = step.kept("before");
  for (const float value : {2.F, 3.F, 4.F}) step(row(device, {value}));
  EXPECT_EQ(first.item(), 2);
  EXPECT_EQ(step.kept("before").item(), 8);
  EXPECT_EQ(step.kept("after").item(), 4);
  EXPECT_THAT([&] { (void)step.kept("other"); },
              fails_with<InvalidState>("\"other\"", "\"before\", \"after\""));
}

TEST_P(Tensors, ANameIsKeptOnceInAStepAndFreelyInEagerWork) {
  const Device& device = shared_device(GetParam());
  const auto body = [](const Tensor& x) {
    keep("x", x);
    keep("x", x);
  };
  EXPECT_NO_THROW(body(row(device, {1})));
  EXPECT_THAT([&] { device.record(body)(row(device, {1})); },
              fails_with<InvalidArgument>("already keeps", "\"x\""));
}

}  // namespace
}  // namespace reprise::test
