#include "reprise/c_api.h"

#include <dlpack/dlpack.h>
#include <gmock/gmock.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "reprise/profile.h"
#include "tests/support/each_device.h"
#include "tests/support/scratch_folder.h"

#if REPRISE_CUDA
#include <cuda_runtime_api.h>
#endif

namespace reprise::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

// What binaries have built in. A later release may only add to the end of each struct.
static_assert(offsetof(RepriseDeviceOptions, streams) == 28);
static_assert(offsetof(RepriseLaunch, stream) == 56);
static_assert(offsetof(RepriseClosure, flops) == 80 && offsetof(RepriseClosure, capturable) == 116);
static_assert(offsetof(RepriseBody, fixed) == 60);
static_assert(offsetof(RepriseProfilerOptions, first_step) == 16);
static_assert(offsetof(RepriseReportOptions, by) == 20);

using Four = std::array<float, 4>;
using Handles = std::vector<const RepriseTensor*>;
using ClosureFunction = std::function<RepriseStatus(const RepriseLaunch&)>;
using BodyFunction = std::function<RepriseStatus(const RepriseTensor* const*, RepriseOutputs*)>;

constexpr std::int64_t kFour = 4;

std::pair<RepriseStatus, std::string> outcome(RepriseStatus status) {
  return {status, reprise_last_error()};
}

template <class... Parts>
auto is_error(RepriseStatus status, const Parts&... parts) {
  return Pair(status, AllOf(HasSubstr(parts)...));
}

template <class... Parts>
auto is_refusal(const Parts&... parts) {
  return is_error(REPRISE_ERROR_INVALID_ARGUMENT, parts...);
}

void must(RepriseStatus status) {
  if (status != REPRISE_OK) throw std::runtime_error(reprise_last_error());
}

template <class Function>
void delete_function(void* function) {
  delete static_cast<Function*>(function);
}

class CApi : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!IsSkipped()) must(reprise_device_open(GetParam().c_str(), nullptr, &device_));
  }

  // The device goes first, as any order must do. A test may have released some itself.
  void TearDown() override {
    (void)reprise_device_release(device_);
    for (RepriseTensor* const tensor : tensors_) (void)reprise_tensor_release(tensor);
    for (RepriseProgram* const program : programs_) (void)reprise_program_release(program);
  }

  RepriseTensor* kept(RepriseTensor* tensor) { return tensors_.emplace_back(tensor); }

  RepriseTensor* zeros() {
    RepriseTensor* tensor = nullptr;
    must(reprise_tensor_zeros(device_, REPRISE_FLOAT32, 1, &kFour, &tensor));
    return kept(tensor);
  }

  RepriseTensor* holding(const Four& values) {
    RepriseTensor* const tensor = zeros();
    must(reprise_tensor_upload(tensor, values.data(), sizeof values));
    return tensor;
  }

  static Four values_of(const RepriseTensor* tensor) {
    Four values{};
    must(reprise_tensor_download(tensor, values.data(), sizeof values));
    return values;
  }

  [[nodiscard]] RepriseStatus exec(const Handles& reads, const Handles& writes,
                                   ClosureFunction function, RepriseClosure closure = {}) const {
    closure.struct_size = sizeof closure;
    closure.name = "work";
    closure.function = [](void* data, const RepriseLaunch* launch) {
      return (*static_cast<ClosureFunction*>(data))(*launch);
    };
    closure.user_data = new ClosureFunction(std::move(function));
    closure.release = delete_function<ClosureFunction>;
    closure.reads = reads.data();
    closure.read_count = reads.size();
    closure.writes = writes.data();
    closure.write_count = writes.size();
    return reprise_exec(device_, &closure);
  }

  static RepriseStatus copy_four(const RepriseLaunch& launch) {
#if REPRISE_CUDA
    if (on_gpu()) {
      const cudaError_t status =
          cudaMemcpyAsync(launch.writes[0], launch.reads[0], sizeof(Four), cudaMemcpyDefault,
                          static_cast<cudaStream_t>(launch.stream));
      return status == cudaSuccess ? REPRISE_OK : reprise_fail(cudaGetErrorString(status));
    }
#endif
    std::memcpy(launch.writes[0], launch.reads[0], sizeof(Four));
    return REPRISE_OK;
  }

  RepriseProgram* record(std::size_t inputs, std::size_t outputs, BodyFunction function) {
    const RepriseBody body{
        .struct_size = sizeof body,
        .function =
            [](void* data, const RepriseTensor* const* given, RepriseOutputs* results) {
              return (*static_cast<BodyFunction*>(data))(given, results);
            },
        .user_data = new BodyFunction(std::move(function)),
        .release = delete_function<BodyFunction>,
        .input_count = inputs,
        .output_count = outputs};
    RepriseProgram* program = nullptr;
    must(reprise_record(device_, &body, &program));
    return programs_.emplace_back(program);
  }

  // Copies its input to its output by way of a temporary.
  RepriseProgram* copier() {
    return record(1, 1, [this](const RepriseTensor* const* inputs, RepriseOutputs* outputs) {
      const RepriseTensor* const between = zeros();
      const RepriseTensor* const out = zeros();
      must(exec({inputs[0]}, {between}, copy_four, {.capturable = 1}));
      must(exec({between}, {out}, copy_four,
                {.flops = 1234, .file = "host.c", .line = 7, .phase = REPRISE_PHASE_UPDATE}));
      return reprise_outputs_add(outputs, out);
    });
  }

  RepriseTensor* run(RepriseProgram* program, const RepriseTensor* input) {
    RepriseTensor* output = nullptr;
    must(reprise_program_run(program, &input, 1, &output, 1));
    return kept(output);
  }

  RepriseDevice* device_ = nullptr;

 private:
  std::vector<RepriseTensor*> tensors_;
  std::vector<RepriseProgram*> programs_;
};

INSTANTIATE_TEST_SUITE_P(Backends, CApi, testing::Values("cpu", "cuda"),
                         [](const auto& run) { return run.param; });

TEST_P(CApi, AStepIsReplayedOnNewInputsAndItsOutputsStay) {
  RepriseProgram* const program = copier();
  const RepriseTensor* const input = holding({1, 2, 3, 4});
  const RepriseTensor* const first = run(program, input);
  const RepriseTensor* const second = run(program, holding({5, 6, 7, 8}));
  const RepriseTensor* const third = zeros();
  must(reprise_program_recheck(program));
  must(reprise_program_run_into(program, &second, 1, &third, 1));
  EXPECT_THAT(values_of(first), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(values_of(third), ElementsAre(5, 6, 7, 8));

  std::size_t arena_bytes = 0;
  char* text = nullptr;
  must(reprise_program_plan(program, &input, 1, &arena_bytes, &text));
  EXPECT_GE(arena_bytes, sizeof(Four));
  EXPECT_THAT(text, HasSubstr("host.c:7"));
  reprise_text_release(text);
}

TEST_P(CApi, AProfileHasWhatTheClosureStated) {
  RepriseProgram* const program = copier();
  const RepriseProfilerOptions options{.struct_size = sizeof options, .first_step = 1};
  RepriseProfiler* profiler = nullptr;
  RepriseProfile* profile = nullptr;
  must(reprise_profiler_attach(program, &options, &profiler));
  must(reprise_profiler_set_enabled(profiler, 0));
  run(program, zeros());
  EXPECT_EQ(reprise_profiler_report(profiler, &profile), REPRISE_ERROR_INVALID_STATE);
  must(reprise_profiler_set_enabled(profiler, 1));
  run(program, zeros());
  must(reprise_profiler_report(profiler, &profile));
  must(reprise_profiler_release(profiler));

  const ScratchFolder folder;
  EXPECT_EQ(reprise_profile_save(profile, (folder / "no/file").c_str()), REPRISE_ERROR_FILE);
  must(reprise_profile_save(profile, (folder / "saved").c_str()));
  const Profile saved = Profile::load(folder / "saved");
  EXPECT_EQ(saved.nodes.back().flops, 1234);
  EXPECT_EQ(saved.nodes.back().source, "host.c:7");
  EXPECT_EQ(saved.nodes.back().phase, Phase::update);

  RepriseReportOptions report{.struct_size = sizeof report, .format = REPRISE_FORMAT_DOT};
  char* text = nullptr;
  must(reprise_profile_render(profile, &report, &text));
  EXPECT_THAT(text, HasSubstr("digraph"));
  reprise_text_release(text);
  report.format = 6;
  EXPECT_THAT(outcome(reprise_profile_render(profile, &report, &text)), is_refusal("format is 6"));
  must(reprise_profile_release(profile));
}

TEST_P(CApi, DLPackSharesAViewAndItsDeleterIsCalledOnce) {
  const RepriseTensor* const whole = holding({1, 2, 3, 4});
  constexpr std::int64_t kTwo = 2;
  RepriseTensor* odd = nullptr;
  must(reprise_tensor_view(whole, REPRISE_FLOAT32, 1, &kTwo, &kTwo, sizeof(float), &odd));
  DLManagedTensorVersioned* shared = nullptr;
  must(reprise_tensor_to_dlpack(kept(odd), nullptr, &shared));
  EXPECT_EQ(shared->dl_tensor.strides[0], 2);

  int deletions = 0;
  DLManagedTensorVersioned foreign = *shared;
  foreign.manager_ctx = &deletions;
  foreign.deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); };
  EXPECT_THAT(outcome(reprise_tensor_from_dlpack(device_, &foreign, nullptr, nullptr)),
              is_refusal("tensor is null"));
  RepriseTensor* taken = nullptr;
  must(reprise_tensor_from_dlpack(device_, &foreign, nullptr, &taken));
  RepriseTensor* head = nullptr;
  float value = 0;
  must(reprise_tensor_view(taken, REPRISE_FLOAT32, 0, nullptr, nullptr, 0, &head));
  must(reprise_tensor_download(head, &value, sizeof value));
  EXPECT_EQ(value, 2);
  EXPECT_THAT(outcome(reprise_tensor_download(taken, &value, 8)), is_refusal("not dense"));

  must(reprise_tensor_release(taken));
  EXPECT_EQ(deletions, 0);
  must(reprise_tensor_release(head));
  must(reprise_device_wait(device_));
  EXPECT_EQ(deletions, 1);
  shared->deleter(shared);
}

TEST_P(CApi, EachDTypeHasItsSizeAndAnEmptyTensorNeedsNoValues) {
  constexpr std::array<std::size_t, 7> kBytes{4, 2, 2, 4, 8, 1, 1};
  for (RepriseDType dtype = REPRISE_FLOAT32; dtype <= REPRISE_BOOL; ++dtype) {
    const std::array<std::int64_t, 2> shape{2, 3};
    RepriseTensor* tensor = nullptr;
    must(reprise_tensor_empty(device_, dtype, 2, shape.data(), &tensor));
    RepriseDType found = -1;
    std::size_t rank = 0;
    const std::int64_t* strides = nullptr;
    must(reprise_tensor_layout(kept(tensor), &found, &rank, nullptr, &strides));
    EXPECT_EQ(found, dtype);
    EXPECT_THAT(std::vector(strides, strides + rank), ElementsAre(3, 1));
    const std::array<char, 64> values{};
    EXPECT_EQ(reprise_tensor_upload(tensor, values.data(), 6 * kBytes.at(dtype)), REPRISE_OK);
    EXPECT_THAT(outcome(reprise_tensor_upload(tensor, values.data(), 64)), is_refusal("not 64"));
  }
  constexpr std::int64_t kNone = 0;
  RepriseTensor* none = nullptr;
  must(reprise_tensor_zeros(device_, REPRISE_INT64, 1, &kNone, &none));
  must(reprise_tensor_upload(kept(none), nullptr, 0));
  must(reprise_tensor_download(none, nullptr, 0));
}

TEST_P(CApi, NullAndImpossibleArgumentsAreNamed) {
  RepriseTensor* tensor = nullptr;
  const auto empty = [&](RepriseDevice* owner, RepriseDType dtype, std::size_t rank,
                         const std::int64_t* shape) {
    return outcome(reprise_tensor_empty(owner, dtype, rank, shape, &tensor));
  };
  constexpr std::int64_t kNegative = -1;
  EXPECT_THAT(empty(nullptr, 0, 1, &kFour), is_refusal("reprise_tensor_empty: device is null"));
  EXPECT_THAT(empty(device_, 7, 1, &kFour), is_refusal("dtype is 7"));
  EXPECT_THAT(empty(device_, 0, 9, &kFour), is_refusal("axes, not 9"));
  EXPECT_THAT(empty(device_, 0, 1, nullptr), is_refusal("shape is null"));
  EXPECT_THAT(empty(device_, 0, 1, &kNegative), is_refusal("-1"));
  EXPECT_EQ(tensor, nullptr);
  EXPECT_THAT(outcome(reprise_exec(device_, nullptr)), is_refusal("closure is null"));
  EXPECT_THAT(outcome(exec({zeros(), nullptr}, {}, copy_four)), is_refusal("reads[1] is null"));
  EXPECT_THAT(outcome(reprise_tensor_download(zeros(), nullptr, 16)), is_refusal("values is null"));
  EXPECT_THAT(outcome(reprise_tensor_from_dlpack(device_, nullptr, nullptr, &tensor)),
              is_refusal("null"));
  EXPECT_THAT(outcome(reprise_program_run(copier(), nullptr, 0, &tensor, 1)), is_refusal("1"));
  EXPECT_THAT(outcome(reprise_program_run(copier(), nullptr, 0, nullptr, 0)),
              is_refusal("output_count is 0"));
  EXPECT_EQ(reprise_tensor_release(nullptr), REPRISE_OK);
}

TEST_P(CApi, AStaleOrForeignHandleIsAnError) {
  RepriseTensor* const stale = zeros();
  must(reprise_tensor_release(stale));
  RepriseTensor* const later = zeros();
  EXPECT_THAT(outcome(exec({later}, {stale}, copy_four)),
              is_refusal("writes[0] has been released"));
  EXPECT_THAT(outcome(reprise_tensor_release(stale)), is_refusal("has been released"));
  EXPECT_THAT(outcome(reprise_device_release(reinterpret_cast<RepriseDevice*>(later))),
              is_refusal("is a RepriseTensor, not a RepriseDevice"));
  char other = 0;
  EXPECT_THAT(outcome(reprise_device_wait(reinterpret_cast<RepriseDevice*>(&other))),
              is_refusal("device is not a handle"));
  EXPECT_THAT(values_of(later), ElementsAre(0, 0, 0, 0));
}

TEST_P(CApi, WhatABodyIsLentOrMakesEndsWithIt) {
  const RepriseTensor* lent = nullptr;
  const RepriseTensor* temporary = nullptr;
  RepriseOutputs* list = nullptr;
  RepriseProgram* const program =
      record(1, 0, [&](const RepriseTensor* const* inputs, RepriseOutputs* outputs) {
        lent = inputs[0];
        list = outputs;
        temporary = zeros();
        EXPECT_THAT(outcome(reprise_tensor_release(const_cast<RepriseTensor*>(lent))),
                    is_refusal("only lent"));
        return REPRISE_OK;
      });
  const RepriseTensor* const input = zeros();
  must(reprise_program_run(program, &input, 1, nullptr, 0));
  Four values{};
  EXPECT_THAT(outcome(reprise_tensor_download(lent, values.data(), sizeof values)),
              is_refusal("was lent"));
  EXPECT_THAT(outcome(reprise_outputs_add(list, input)), is_refusal("outputs", "was lent"));
  EXPECT_EQ(reprise_tensor_download(temporary, values.data(), sizeof values),
            REPRISE_ERROR_INVALID_STATE);
}

TEST_P(CApi, ACallbacksFailureComesBackWithItsMessage) {
  const auto failing = [&](const ClosureFunction& function) {
    return outcome(exec({}, {}, function));
  };
  EXPECT_THAT(failing([](auto&) { return reprise_fail("no {} luck"); }),
              is_error(REPRISE_ERROR_CALLBACK, "\"work\"", "no {} luck"));
  EXPECT_THAT(failing([](auto&) { return 42; }), is_error(REPRISE_ERROR_CALLBACK, "returned 42"));
  EXPECT_THAT(failing([](auto&) -> RepriseStatus { throw std::logic_error("thrown"); }),
              is_error(REPRISE_ERROR_CALLBACK, "thrown"));
  EXPECT_THAT(failing([](auto&) { return reprise_fail(std::string(10000, 'x').c_str()); }),
              is_error(REPRISE_ERROR_CALLBACK, "xxx"));

  RepriseProgram* const broken = record(0, 0, [](auto, auto) { return reprise_device_wait({}); });
  EXPECT_THAT(outcome(reprise_program_run(broken, nullptr, 0, nullptr, 0)),
              is_error(REPRISE_ERROR_CALLBACK, "body failed", "device is null"));
  RepriseTensor* output = nullptr;
  RepriseProgram* const silent = record(0, 1, [](auto, auto) { return REPRISE_OK; });
  EXPECT_THAT(outcome(reprise_program_run(silent, nullptr, 0, &output, 1)),
              is_refusal("added 0 outputs"));
  EXPECT_THAT(values_of(run(copier(), holding({1, 2, 3, 4}))), ElementsAre(1, 2, 3, 4));
}

TEST_P(CApi, UserDataIsReleasedAfterARefusalAndWithItsProgram) {
  const auto data = std::make_shared<int>();
  EXPECT_THAT(outcome(exec({}, {}, [data](auto&) { return REPRISE_OK; }, {.flops = -1})),
              is_refusal("flops"));
  EXPECT_EQ(data.use_count(), 1);

  // Even by a closure of its own, in the middle of a step.
  RepriseProgram* program = nullptr;
  program = record(0, 0, [&, data](auto, auto) {
    return exec({}, {}, [&, data](auto&) { return reprise_program_release(program); });
  });
  EXPECT_GT(data.use_count(), 1);
  must(reprise_program_run(program, nullptr, 0, nullptr, 0));
  must(reprise_device_wait(device_));
  EXPECT_EQ(data.use_count(), 1);
}

TEST_P(CApi, OptionsOfALaterReleaseServeUnlessTheyAreSet) {
  struct {
    RepriseDeviceOptions known;
    std::int64_t later;
  } options{.known = {.struct_size = sizeof options, .pool_limit_bytes = 1}, .later = 1};
  RepriseDevice* small = nullptr;
  const auto open_small = [&] {
    return outcome(reprise_device_open(GetParam().c_str(), &options.known, &small));
  };
  EXPECT_THAT(open_small(), is_refusal("a later release"));
  options.later = 0;
  must(open_small().first);
  RepriseDeviceKind kind = 0;
  must(reprise_device_id(small, &kind, nullptr));
  EXPECT_EQ(kind, on_gpu() ? kDLCUDA : kDLCPU);
  void* stream = &kind;
  must(reprise_device_stream(small, &stream));
  EXPECT_EQ(stream != nullptr, on_gpu());
  RepriseTensor* tensor = nullptr;
  EXPECT_EQ(reprise_tensor_zeros(small, 0, 1, &kFour, &tensor), REPRISE_ERROR_OUT_OF_MEMORY);
  must(reprise_device_release(small));

  options.known.struct_size = 0;
  EXPECT_THAT(open_small(), is_refusal("struct_size is 0"));
  EXPECT_EQ(reprise_device_open("cuda:99", nullptr, &small), REPRISE_ERROR_DEVICE_UNAVAILABLE);
}

TEST_P(CApi, EachThreadHasItsOwnLastError) {
  (void)reprise_fail("mine");
  std::thread([] {
    EXPECT_STREQ(reprise_last_error(), "");
    (void)reprise_fail("theirs");
  }).join();
  EXPECT_STREQ(reprise_last_error(), "mine");
}

}  // namespace
}  // namespace reprise::test
