#include "reprise/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstring>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "reprise/gradients.h"
#include "reprise/layers.h"
#include "reprise/ops.h"
#include "reprise/optimizers.h"
#include "reprise/random.h"
#include "tests/support/each_device.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Key;
using testing::Pair;
using Floats = std::vector<float>;

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <class T = float>
std::string bytes_of(const Tensor& tensor) {
  return bytes_of(tensor.to_vector<T>());
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::uint64_t begin, std::uint64_t end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, dtype,
                     shape, begin, end);
}

template <class... Members>
std::string object(const Members&... members) {
  return fmt::format("{{{}}}", fmt::join(std::array{std::string_view(members)...}, ","));
}

Tensor ramp(const Device& device, const Shape& shape) {
  Floats values(Layout::dense(shape).element_count());
  std::iota(values.begin(), values.end(), 0.0f);
  return device.tensor(values, shape);
}

template <class Fixture>
class WithFile : public Fixture {
 protected:
  ScratchFolder folder_;
  std::filesystem::path path_ = folder_ / "model.safetensors";
};

using Checkpoint = WithFile<OnEachDevice>;
INSTANTIATE_TEST_SUITE_P(Backends, Checkpoint, testing::Values("cpu", "cuda"),
                         [](const auto& run) { return run.param; });

TEST_P(Checkpoint, EveryDtypeAndShapeComesBackBitForBit) {
  const Device device = open();
  const NamedTensors saved{
      {"a", device.tensor(std::vector<std::uint8_t>{1, 2, 255}, {3})},
      {"b", device.tensor(std::array{true, false, true}, {3, 1})},
      {"c", device.tensor(std::vector<BFloat16>{{0x7fc1}}, {})},
      {"d", device.tensor(std::vector<Float16>{{0x0001}, {0xfc00}}, {2})},
      {"e \"é\"\n", device.tensor(Floats{-0.0f, std::bit_cast<float>(0x7fc12345U)}, {2})},
      {"f", device.tensor(std::vector<std::int32_t>{-7}, {1})},
      {"g", device.tensor(std::vector<std::int64_t>{(1LL << 60) + 1}, {1})},
      {"h", device.empty({0, 4})}};
  save_checkpoint(path_, saved, {.metadata = {{"step", "12"}}});

  const NamedTensors read = read_checkpoint(path_, device);
  ASSERT_EQ(read.size(), saved.size());
  for (const auto& [name, tensor] : saved) EXPECT_EQ(read.at(name).layout(), tensor.layout());
  EXPECT_THAT(read.at("a").to_vector<std::uint8_t>(), ElementsAre(1, 2, 255));
  EXPECT_THAT(read.at("b").to_vector<bool>(), ElementsAre(true, false, true));
  EXPECT_EQ(read.at("c").item<BFloat16>().bits, 0x7fc1);
  EXPECT_EQ(bytes_of<Float16>(read.at("d")), bytes_of<Float16>(saved.at("d")));
  EXPECT_EQ(bytes_of(read.at("e \"é\"\n")), bytes_of(saved.at("e \"é\"\n")));
  EXPECT_EQ(read.at("f").item<std::int32_t>(), -7);
  EXPECT_EQ(read.at("g").item<std::int64_t>(), (1LL << 60) + 1);
  EXPECT_THAT(load_checkpoint(path_, read), ElementsAre(Pair("step", "12")));
}

TEST_P(Checkpoint, LargeAndStridedTensorsGoInRowMajorOrder) {
  const Device device = open();
  // One row of this is more than a piece.
  const Tensor tall = ramp(device, {600'001, 2});
  save_checkpoint(path_, {{"dense", tall}, {"turned", transpose(tall)}});
  const NamedTensors read = read_checkpoint(path_, device);
  EXPECT_TRUE(read.at("dense").to_vector() == tall.to_vector());
  EXPECT_TRUE(read.at("turned").to_vector() == transpose(tall).to_vector());

  const Tensor target = device.zeros({600'001, 2});
  load_checkpoint(path_, {{"turned", transpose(target)}}, {.allow_extra = true});
  EXPECT_TRUE(target.to_vector() == tall.to_vector());
}

TEST_P(Checkpoint, LoadingIntoASliceLeavesItsGapsAlone) {
  const Device device = open();
  save_checkpoint(path_, {{"x", device.tensor(Floats{8, 9}, {2, 1})}});
  const Tensor whole = ramp(device, {2, 3});
  load_checkpoint(path_, {{"x", slice(whole, 1, 1, 2)}});
  EXPECT_THAT(whole.to_vector(), ElementsAre(0, 8, 2, 3, 9, 5));
}

TEST_P(Checkpoint, ARecordedProgramSeesWhatWasLoaded) {
  const Device device = open();
  const Tensor weight = device.zeros({2});
  Program step = device.record([=] { return weight + 1; });
  EXPECT_THAT(step().to_vector(), ElementsAre(1, 1));
  save_checkpoint(path_, {{"weight", device.tensor(Floats{3, 4}, {2})}});
  load_checkpoint(path_, {{"weight", weight}});
  EXPECT_THAT(step().to_vector(), ElementsAre(4, 5));
}

class TrainingRun {
 public:
  explicit TrainingRun(const Device& device)
      : device_(device),
        layer_(device, "layer", {.inputs = 8, .outputs = 4}),
        optimizer_(layer_.parameters(), {.rate = 0.05}),
        step_(device.record([this](const Tensor& x) {
          const Tensor y = layer_(dropout(x, 0.5));
          const Tensor loss = mean(y * y);
          optimizer_.step(gradients(loss, layer_.parameters()));
          return loss;
        })) {}

  [[nodiscard]] NamedTensors state() const {
    NamedTensors state{{"weight", layer_.weight()}, {"bias", layer_.bias()}};
    state.merge(optimizer_.state());
    state.merge(random_state(device_));
    return state;
  }

  /// The bits of the losses and then of the weight.
  std::string train(int steps) {
    std::string bits;
    for (int step = 0; step < steps; ++step) bits += bytes_of(step_(ramp(device_, {5, 8})));
    return bits + bytes_of(layer_.weight());
  }

 private:
  Device device_;
  Linear layer_;
  AdamW optimizer_;
  Program step_;
};

TEST_P(Checkpoint, ARunResumedOnAFreshDeviceIsTheUnbrokenRun) {
  TrainingRun unbroken(open({.seed = 1}));
  unbroken.train(3);
  save_checkpoint(path_, unbroken.state());
  const std::string expected = unbroken.train(4);

  TrainingRun resumed(open({.seed = 2}));
  load_checkpoint(path_, resumed.state(), {.allow_extra = false});
  EXPECT_EQ(resumed.train(4), expected);

  NamedTensors without_random = resumed.state();
  ASSERT_EQ(without_random.erase("random.state"), 1);
  load_checkpoint(path_, without_random);
  EXPECT_NE(resumed.train(4), expected);
  load_checkpoint(path_, resumed.state());
  EXPECT_EQ(resumed.train(4), expected);
}

class CheckpointFile : public WithFile<testing::Test> {
 protected:
  template <class... Parts>
  void expect_refused(const std::string& contents, const Parts&... parts) {
    write_file(path_, contents);
    EXPECT_THAT([&] { (void)read_checkpoint(path_, device_); },
                fails_with<FileError>("model.safetensors", parts...));
  }

  Device device_ = Device::open("cpu");
};

TEST_F(CheckpointFile, IsLaidOutAsTheFormatSaysWithEveryTensorAligned) {
  save_checkpoint(path_, {{"a", device_.tensor(std::vector<std::uint8_t>{65}, {})},
                          {"b", device_.tensor(Floats{1.5f}, {1})}});
  std::string header = object(R"("__metadata__":{"format":"pt","reprise.version":"1"})",
                              R"("a":{"data_offsets":[4,5],"dtype":"U8","shape":[]})",
                              R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[1]})");
  while (header.size() % 8 != 0) header += ' ';
  EXPECT_EQ(read_file(path_), file_of(header, bytes_of(Floats{1.5f}) + "A"));
}

TEST_F(CheckpointFile, SeveralLoadThroughTheirIndexOrChangeNothing) {
  const auto index = folder_ / "model.safetensors.index.json";
  save_checkpoint(folder_ / "1", {{"a", ramp(device_, {2})}, {"c", ramp(device_, {1})}});
  save_checkpoint(folder_ / "2", {{"b", ramp(device_, {3})}, {"c", ramp(device_, {1}) + 7}});
  const NamedTensors tensors{
      {"a", device_.zeros({2})}, {"b", device_.zeros({3})}, {"c", device_.zeros({1})}};
  const std::array<std::pair<std::string, std::string>, 9> faults{{
      {R"({"weight_map": {"a": "1", "b": "2"}})", "\"c\" is missing"},
      {R"({"weight_map": {"a": "1", "b": "1", "c": "2"}})", R"("b" under "1", which has no)"},
      {R"({"weight_map": {"a": "1", "b": "3", "c": "2"}})", "No such file"},
      {R"({"weight_map": {"a": "../1"}})", "a file in its own folder"},
      {R"({"weight_map": {"a": 1}})", "a file in its own folder"},
      {R"({"weight_map": {"a": "1", "a": "2"}})", "\"a\" twice"},
      {R"({"weight_map": {"a": "1",)", "not valid JSON"},
      {"[]", "no \"weight_map\""},
      {"", "empty"},
  }};
  for (const auto& [text, cause] : faults) {
    write_file(index, text);
    EXPECT_THAT([&] { load_checkpoint(index, tensors); }, fails_with<FileError>(cause));
  }
  EXPECT_THAT(tensors.at("a").to_vector(), ElementsAre(0, 0));

  write_file(index,
             "\xef\xbb\xbf{\r\n"
             R"("weight_map": {"a": "1", "b": "2", "c": "2"}})");
  EXPECT_THAT([&] { save_checkpoint(index, tensors); }, fails_with<InvalidArgument>("an index"));
  load_checkpoint(index, tensors);
  EXPECT_THAT(tensors.at("a").to_vector(), ElementsAre(0, 1));
  EXPECT_THAT(tensors.at("b").to_vector(), ElementsAre(0, 1, 2));
  const auto variant = folder_ / "model.safetensors.index.fp16.json";
  std::filesystem::rename(index, variant);
  EXPECT_EQ(read_checkpoint(variant, device_).at("c").item(), 7);
}

TEST_F(CheckpointFile, OfAnotherWriterLoadsUnalignedAndInAnyPrecision) {
  write_file(path_,
             file_of(object(entry("flag", "BOOL", "1", 0, 1), entry("f64", "F64", "2", 1, 17),
                            entry("f16", "F16", "1", 17, 19), entry("bf16", "BF16", "1", 19, 21),
                            entry("exotic", "F8_E4M3", "1", 21, 22)),
                     bytes_of<std::uint8_t>({7}) + bytes_of<double>({0.1, -2}) +
                         bytes_of<std::uint16_t>({0x3e00, 0x4040}) + "x"));
  const NamedTensors tensors{{"flag", device_.empty({1}, {.dtype = DType::boolean})},
                             {"f64", device_.empty({2})},
                             {"f16", device_.empty({1}, {.dtype = DType::bfloat16})},
                             {"bf16", device_.empty({1})}};
  EXPECT_THAT(load_checkpoint(path_, tensors), IsEmpty());
  EXPECT_EQ(*static_cast<const std::uint8_t*>(tensors.at("flag").data()), 1);
  EXPECT_THAT(tensors.at("f64").to_vector(), ElementsAre(0.1f, -2));
  EXPECT_EQ(tensors.at("f16").item<BFloat16>().bits, 0x3fc0);
  EXPECT_EQ(tensors.at("bf16").item(), 3);
  EXPECT_THAT([&] { load_checkpoint(path_, tensors, {.allow_extra = false}); },
              fails_with<FileError>("\"exotic\" is in the file, and was not asked for"));
  EXPECT_THAT([&] { (void)read_checkpoint(path_, device_); },
              fails_with<FileError>("\"exotic\" is F8_E4M3[1]"));
}

TEST_F(CheckpointFile, IsConvertedRightPastItsFirstPiece) {
  std::vector<double> values(600'000);
  std::iota(values.begin(), values.end(), 0.0);
  write_file(path_, file_of(object(entry("x", "F64", "600000", 0, 4'800'000)), bytes_of(values)));
  EXPECT_TRUE(read_checkpoint(path_, device_).at("x").to_vector() ==
              ramp(device_, {600'000}).to_vector());
}

TEST_F(CheckpointFile, MakesNoFiniteValueInfiniteUnlessThatIsAllowed) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto loading = [&](const Floats& values, DType from, DType to) {
    save_checkpoint(path_, {{"a", ramp(device_, {2})},
                            {"x", cast(device_.tensor(values, {std::ssize(values)}), from)}});
    const NamedTensors tensors{{"a", device_.zeros({2})},
                               {"x", device_.zeros({std::ssize(values)}, {.dtype = to})}};
    return tensors;
  };
  // The first of these rounds down to the largest float16.
  NamedTensors tensors = loading({65519, -kInfinity}, DType::float32, DType::float16);
  load_checkpoint(path_, tensors);
  EXPECT_THAT(cast(tensors.at("x"), DType::float32).to_vector(), ElementsAre(65504, -kInfinity));

  Floats late(600'000);
  late.back() = -std::numeric_limits<float>::max();
  const auto expect_overflow = [&](const Floats& values, DType from, DType to) {
    tensors = loading(values, from, to);
    EXPECT_THAT([&] { load_checkpoint(path_, tensors); },
                fails_with<FileError>("\"x\" holds", "infinite"));
    EXPECT_EQ(tensors.at("a").to_vector(), Floats(2));
  };
  expect_overflow(late, DType::float32, DType::bfloat16);
  expect_overflow({1e5}, DType::bfloat16, DType::float16);
  expect_overflow({65520}, DType::float32, DType::float16);
  load_checkpoint(path_, tensors, {.allow_overflow = true});
  EXPECT_EQ(cast(tensors.at("x"), DType::float32).item(), kInfinity);
  expect_refused(file_of(object(entry("x", "F64", "1", 0, 8)), bytes_of<double>({1e300})),
                 "1e+300");
}

TEST_F(CheckpointFile, MayHoldATiedWeightUnderEitherNameOrBoth) {
  const Tensor value = ramp(device_, {2});
  for (const NamedTensors& saved : {NamedTensors{{"embed", value}}, NamedTensors{{"head", value}},
                                    NamedTensors{{"embed", value}, {"head", value}}}) {
    save_checkpoint(path_, saved);
    const Tensor tied = device_.zeros({2});
    load_checkpoint(path_, {{"embed", tied}, {"head", tied}}, {.allow_extra = false});
    EXPECT_THAT(tied.to_vector(), ElementsAre(0, 1));
  }
  const auto load_tied = [&] { load_checkpoint(path_, {{"embed", value}, {"head", value}}); };
  save_checkpoint(path_, {{"embed", value}, {"head", device_.zeros({2})}});
  EXPECT_THAT(load_tied, fails_with<FileError>(R"("embed" and "head" are one tensor, and differ)"));
  save_checkpoint(path_, {});
  EXPECT_THAT(load_tied, fails_with<FileError>(R"("embed" or "head" is missing)"));
}

TEST_F(CheckpointFile, ThatDoesNotMatchNamesEveryTensorAndChangesNone) {
  const Tensor value = ramp(device_, {2, 3});
  save_checkpoint(path_, {{"a", value}, {"shape", value}, {"type", value}});
  const NamedTensors tensors{{"a", device_.zeros({2, 3})},
                             {"gone", device_.zeros({1})},
                             {"lost", device_.zeros({1})},
                             {"shape", device_.zeros({3, 2})},
                             {"type", device_.zeros({2, 3}, {.dtype = DType::int32})}};
  EXPECT_THAT(
      [&] { load_checkpoint(path_, tensors); },
      fails_with<FileError>("\"gone\" is missing", "\"lost\" is missing",
                            "\"shape\" is F32[2, 3] in the file, and the tensor is F32[3, 2]",
                            "\"type\" is F32[2, 3] in the file, and the tensor is I32[2, 3]"));
  const Tensor repeated = device_.zeros({3}).view({.shape = {2, 3}, .strides = {0, 1}});
  EXPECT_THAT([&] { load_checkpoint(path_, {{"a", tensors.at("a")}, {"shape", repeated}}); },
              fails_with<InvalidArgument>("\"shape\"", "overlap each other"));
  EXPECT_EQ(tensors.at("a").to_vector(), Floats(6));
}

TEST_F(CheckpointFile, CutAtAnyByteChangesNoTensor) {
  save_checkpoint(path_, {{"a", ramp(device_, {2})}, {"b", ramp(device_, {2})}});
  const std::string whole = read_file(path_);
  const Tensor first = device_.zeros({2});
  for (std::size_t size = 0; size < whole.size(); ++size) {
    write_file(path_, whole.substr(0, size));
    EXPECT_THAT([&] { load_checkpoint(path_, {{"a", first}}); },
                fails_with<FileError>(size > 8 ? "cut off" : "cannot read"))
        << size;
  }
  EXPECT_EQ(first.to_vector(), Floats(2));
}

TEST_F(CheckpointFile, WithBadOffsetsOrSizesIsRefusedBeforeAnyAllocation) {
  const std::string a = entry("a", "U8", "2", 0, 2);
  expect_refused(file_of(object(a, entry("b", "U8", "2", 1, 3)), "123"), R"("a" and "b" overlap)");
  expect_refused(file_of(object(a, entry("b", "U8", "1", 3, 4)), "1234"), "1 unused bytes");
  expect_refused(file_of(object(a), "123"), "too long");
  expect_refused(file_of(object(entry("a", "F32", "2", 0, 2)), "12"), "needs 8 bytes");
  expect_refused(file_of(object(entry("a", "U8", "2", 2, 0)), "12"), "data_offsets");
  expect_refused(file_of(object(entry("a", "U8", "1000000000000000", 0, 1'000'000'000'000'000))),
                 "cut off");
  expect_refused(file_of(object(entry("a", "U8", "0,4294967296,4294967296", 0, 0))), "2^62 bytes");
  for (const char* const shape : {"-1", "1.5", "\"1\"", "18446744073709551615"}) {
    expect_refused(file_of(object(entry("a", "U8", shape, 0, 1)), "1"), "\"shape\"");
  }
  expect_refused(file_of(object(entry("a", "U8", "1,1,1,1,1,1,1,1,1", 0, 1)), "1"), "over 8 axes");
  EXPECT_EQ(device_.memory().allocation_count, 0);
}

TEST_F(CheckpointFile, WithABadHeaderIsRefused) {
  const std::string a = entry("a", "U8", "0", 0, 0);
  expect_refused(file_of(object(a, a)), "the key \"a\" twice");
  expect_refused(file_of(R"({"a":)"), "not valid JSON");
  expect_refused(file_of("{\"\xff\":1}"), "not valid JSON");
  expect_refused(file_of(std::string("{}\0{", 4)), "not valid JSON, at byte 3");
  expect_refused(file_of(R"({"a":1})"), "has no \"dtype\"");
  expect_refused(file_of(std::string(R"({"a":)").append(100'000, '[')), "nested more than 8 deep");
  std::string long_shape = "0";
  for (int axis = 0; axis < 64; ++axis) long_shape += ",0";
  expect_refused(file_of(object(entry("a", "U8", long_shape, 0, 0))), "more than 64 items");
  expect_refused(file_of(R"({"__metadata__":[]})"), "metadata is not an object");
  expect_refused(file_of(R"({"__metadata__":{"step":1}})"), "\"step\" is not a string");
  expect_refused(file_of(R"({"__metadata__":{"reprise.version":"2"},"a":1})"), "a newer Reprise");
  expect_refused(file_of(R"({"__metadata__":{"reprise.version":"1x"}})"), "not a version");
  expect_refused(bytes_of<std::uint64_t>({~0ULL}) + "{}", "header claims 18446744073709551615");
}

TEST_F(CheckpointFile, OfAnotherFormatIsNamed) {
  expect_refused("", "it is empty");
  expect_refused("PK\x03\x04 and an archive", "a zip archive", "torch.save");
  expect_refused("\x80\x02\x8a\x0a and a pickle", "a Python pickle", "torch.save");
  expect_refused("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer", "git lfs pull");
  expect_refused("{\n  \"weight_map\": {}}", "JSON text");
  EXPECT_THAT([&] { (void)read_checkpoint(folder_ / "absent", device_); },
              fails_with<FileError>("absent", "No such file"));
  EXPECT_THAT([&] { (void)read_checkpoint(folder_.path(), device_); },
              fails_with<FileError>("not a regular file"));
}

TEST_F(CheckpointFile, WhoseLengthStartsLikeAPickleIsRead) {
  std::string header = object(entry("a", "U8", "1", 0, 1));
  header.resize(0x0280, ' ');
  write_file(path_, file_of(header, "1"));
  EXPECT_THAT(read_checkpoint(path_, device_), ElementsAre(Key("a")));
}

TEST_F(CheckpointFile, SurvivesASaveThatFails) {
  write_file(path_, "old");
  const Tensor x = ramp(device_, {100'000});
  const auto saving = [&](const NamedTensors& tensors, const CheckpointMetadata& metadata = {}) {
    return [this, tensors, metadata] { save_checkpoint(path_, tensors, {.metadata = metadata}); };
  };
  EXPECT_THAT(saving({{"x", Tensor()}}), fails_with<InvalidArgument>("\"x\"", "undefined"));
  EXPECT_THAT(saving({{"\xff", x}}), fails_with<InvalidArgument>("not UTF-8"));
  EXPECT_THAT(saving({{"__metadata__", x}}), fails_with<InvalidArgument>("belongs to the file"));
  EXPECT_THAT(saving({}, {{"format", "tf"}}), fails_with<InvalidArgument>("belongs to the file"));
  EXPECT_THAT([&] { device_.record(saving({{"x", x}}))(); },
              fails_with<InvalidState>("saving a checkpoint"));

  // Writes past this size fail, as they do on a full disk.
  rlimit outer{};
  getrlimit(RLIMIT_FSIZE, &outer);
  const rlimit limit{.rlim_cur = 200'000, .rlim_max = outer.rlim_max};
  const auto outer_handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_THAT(saving({{"x", x}}), fails_with<FileError>("File too large"));
  setrlimit(RLIMIT_FSIZE, &outer);
  (void)std::signal(SIGXFSZ, outer_handler);

  EXPECT_EQ(read_file(path_), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(CheckpointFile, LoadedOverAnOperandSpoilsItsGradientAloud) {
  const Tensor x = track_gradient(ramp(device_, {2}));
  save_checkpoint(path_, {{"x", x}});
  const Tensor loss = sum(x * x);
  load_checkpoint(path_, {{"x", x}});
  EXPECT_THAT([&] { (void)gradients(loss, {x}); }, fails_with<Error>("overwritten"));
}

}  // namespace
}  // namespace reprise::test
