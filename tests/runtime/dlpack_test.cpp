#include "reprise/dlpack.h"

#include <dlpack/dlpack.h>

#include <functional>
#include <utility>
#include <vector>

#include "reprise/ops.h"
#include "tests/runtime/fixtures.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;

REPRISE_ON_EACH_DEVICE(Dlpack);

// Another framework's tensor over the values 0 to 11, which counts the calls of its deleter.
struct Foreign {
  Foreign(const Device& device, std::vector<std::int64_t> sizes)
      : memory(ramp(device, {12})), shape(std::move(sizes)) {
    const bool on_gpu = device.id().kind == DeviceKind::cuda;
    managed.dl_tensor.data = memory.data();
    managed.dl_tensor.device = {on_gpu ? kDLCUDA : kDLCPU, device.id().index};
    managed.dl_tensor.ndim = static_cast<std::int32_t>(shape.size());
    managed.dl_tensor.shape = shape.data();
  }

  Tensor memory;
  std::vector<std::int64_t> shape;
  int deletions = 0;
  DLManagedTensorVersioned managed{
      .version = {1, 0},
      .manager_ctx = &deletions,
      .deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
      .dl_tensor = {.device = {kDLCPU, 0}, .dtype = {kDLFloat, 32, 1}}};
};

TEST_P(Dlpack, AnImportSharesTheMemoryAndIsDeletedOnceAfterItsLastView) {
  const Device& device = shared_device(GetParam());
  Foreign foreign(device, {3, 4});
  Tensor last_row = slice(from_dlpack(device, &foreign.managed), 0, 2, 3);
  assign(last_row, -1);
  device.wait();
  EXPECT_EQ(foreign.deletions, 0);
  EXPECT_EQ(foreign.memory.to_vector(), (Floats{0, 1, 2, 3, 4, 5, 6, 7, -1, -1, -1, -1}));
  last_row = {};
  device.wait();
  EXPECT_EQ(foreign.deletions, 1);
}

TEST_P(Dlpack, ADeviceThatEndsDeletesWhatItImported) {
  Foreign foreign(shared_device(GetParam()), {12});
  shared_device(GetParam()).wait();
  assign(from_dlpack(open(), &foreign.managed), 1);
  EXPECT_EQ(foreign.deletions, 1);
  EXPECT_EQ(foreign.memory.to_vector(), Floats(12, 1));
}

TEST_P(Dlpack, StridesCountElementsAndTheOffsetCountsBytes) {
  const Device& device = shared_device(GetParam());
  Foreign foreign(device, {2, 1, 2});
  std::vector<std::int64_t> strides{1, -99, 4};
  foreign.managed.dl_tensor.strides = strides.data();
  foreign.managed.dl_tensor.byte_offset = 2 * sizeof(float);
  foreign.managed.deleter = nullptr;
  EXPECT_EQ(from_dlpack(device, &foreign.managed).to_vector(), (Floats{2, 6, 3, 7}));
}

TEST_P(Dlpack, ARefusedTensorStaysWithItsOwner) {
  const Device& device = shared_device(GetParam());
  std::int64_t backwards = -1;
  using Edit = std::function<void(DLManagedTensorVersioned&)>;
  const std::vector<std::pair<Edit, const char*>> faults{
      {[](auto& m) { m.version.major = 2; }, "of DLPack 2"},
      {[](auto& m) { m.dl_tensor.dtype.bits = 64; }, "no dtype for float64"},
      {[](auto& m) { m.dl_tensor.dtype.lanes = 4; }, "vectors of 4 float32"},
      {[](auto& m) { m.dl_tensor.ndim = 9; }, "up to 8 axes, not 9"},
      {[](auto& m) { m.dl_tensor.shape[0] = -2; }, "[-2]"},
      {[](auto& m) { m.dl_tensor.shape = nullptr; }, "the shape is null"},
      {[](auto& m) { m.dl_tensor.data = nullptr; }, "the pointer is null"},
      {[](auto& m) { m.dl_tensor.byte_offset = 1; }, "not aligned"},
      {[](auto& m) { m.dl_tensor.device = {kDLCUDA, 77}; }, "is on cuda:77"},
      {[](auto& m) { m.dl_tensor.device.device_type = kDLMetal; }, "neither the CPU nor CUDA"},
      {[&](auto& m) { m.dl_tensor.strides = &backwards; }, "none negative"}};
  for (const auto& [edit, message] : faults) {
    Foreign foreign(device, {2});
    edit(foreign.managed);
    EXPECT_THAT([&] { (void)from_dlpack(device, &foreign.managed); },
                fails_with<InvalidArgument>("from_dlpack (dlpack_test.cpp:", message));
    device.wait();
    EXPECT_EQ(foreign.deletions, 0) << message;
  }
}

TEST_P(Dlpack, ReadOnlyMemoryRefusesEveryWriteAndStaysMarked) {
  const Device& device = shared_device(GetParam());
  Foreign foreign(device, {2});
  foreign.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  foreign.managed.deleter = nullptr;
  const Tensor fixed = from_dlpack(device, &foreign.managed);
  Program overwrite = device.record([](const Tensor& x) { assign(x, 5); });
  Program twice = device.record([](const Tensor& x) { return x * 2; });
  const auto refused = fails_with<InvalidArgument>("read-only");
  EXPECT_THAT([&] { assign(slice(fixed, 0, 0, 1), 5); }, refused);
  EXPECT_THAT([&] { fixed.upload(Floats{5, 5}); }, refused);
  EXPECT_THAT([&] { overwrite(fixed); }, refused);
  EXPECT_THAT([&] { device.record([&] { assign(fixed, 5); })(); }, refused);
  EXPECT_THAT([&] { twice.run_into({row(device, {1, 2})}, {fixed}); }, refused);
  EXPECT_THAT([&] { (void)to_unversioned_dlpack(fixed); }, refused);
  EXPECT_EQ(twice(fixed).to_vector(), (Floats{0, 2}));

  DLManagedTensorVersioned* const again = to_dlpack(fixed);
  EXPECT_EQ(again->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  again->deleter(again);
}

TEST_P(Dlpack, AnExportDescribesAViewAndHoldsItsMemoryUntilItIsDeleted) {
  const Device device = open({.scratch = ScratchSize::none()});
  const auto live = [&] { return device.memory().usage(tags::kActivations).live_count; };
  Tensor view = transpose(slice(ramp(device, {3, 4}), 1, 1, 3));
  DLManagedTensorVersioned* const lent = to_dlpack(view);
  const DLTensor& seen = lent->dl_tensor;
  EXPECT_EQ(seen.data, view.data());
  view = {};
  EXPECT_EQ(lent->version.major, 1U);
  EXPECT_EQ(seen.device.device_type, on_gpu() ? kDLCUDA : kDLCPU);
  EXPECT_THAT(std::vector(seen.shape, seen.shape + seen.ndim), ElementsAre(2, 3));
  EXPECT_THAT(std::vector(seen.strides, seen.strides + seen.ndim), ElementsAre(1, 4));
  EXPECT_EQ(live(), 1U);
  lent->deleter(lent);
  EXPECT_EQ(live(), 0U);
}

TEST_P(Dlpack, AnEmptyExportHasANullPointer) {
  DLManagedTensorVersioned* const lent =
      to_dlpack(slice(ramp(shared_device(GetParam()), {4}), 0, 1, 1));
  EXPECT_EQ(lent->dl_tensor.data, nullptr);
  lent->deleter(lent);
}

TEST_P(Dlpack, EveryDTypeHasItsCodeAndComesBack) {
  const Device& device = shared_device(GetParam());
  for (const auto& [dtype, code] : {std::pair{DType::float32, kDLFloat},
                                    {DType::bfloat16, kDLBfloat},
                                    {DType::float16, kDLFloat},
                                    {DType::int32, kDLInt},
                                    {DType::int64, kDLInt},
                                    {DType::uint8, kDLUInt},
                                    {DType::boolean, kDLBool}}) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{2, 3}}) {
      const Tensor tensor = device.empty(shape, {.dtype = dtype});
      DLManagedTensor* const lent = to_unversioned_dlpack(tensor);
      EXPECT_EQ(lent->dl_tensor.dtype.code, code);
      EXPECT_EQ(lent->dl_tensor.dtype.bits, 8 * size_bytes(dtype));
      EXPECT_EQ(from_dlpack(device, lent).layout(), tensor.layout());
    }
  }
  device.wait();
}

TEST_P(Dlpack, AResultThatIsLentIsNotOverwrittenByLaterSteps) {
  const Device& device = shared_device(GetParam());
  Program twice = device.record([](const Tensor& x) { return x * 2; });
  DLManagedTensorVersioned* const lent = to_dlpack(twice(row(device, {1})));
  for (int step = 0; step < 3; ++step) twice(row(device, {7}));
  EXPECT_EQ(from_dlpack(device, lent).item(), 2);
  device.wait();
}

TEST_P(Dlpack, APlannedTensorCannotBeLent) {
  Program step = shared_device(GetParam()).record([](const Tensor& x) { (void)to_dlpack(x * 2); });
  EXPECT_THAT([&] { step(row(shared_device(GetParam()), {1})); },
              fails_with<InvalidState>("to_dlpack", "being recorded"));
}

TEST(DlpackOnTheCpu, RefusesAStream) {
  const Device& device = shared_device("cpu");
  Foreign foreign(device, {2});
  const auto refused = fails_with<InvalidArgument>("the device is the CPU");
  EXPECT_THAT([&] { (void)from_dlpack(device, &foreign.managed, LentStream{}); }, refused);
  EXPECT_THAT([&] { (void)to_dlpack(foreign.memory, LentStream{}); }, refused);
  EXPECT_EQ(foreign.deletions, 0);
}

}  // namespace
}  // namespace reprise::test
