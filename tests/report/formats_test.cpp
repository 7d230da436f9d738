#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "report/terminal.h"
#include "reprise/error.h"
#include "reprise/profile.h"
#include "tests/report/sample.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

// Each line with its runs of spaces made single.
std::vector<std::string> squeezed(std::string text) {
  std::erase_if(text, [previous = '\0'](char next) mutable {
    return std::exchange(previous, next) == ' ' && next == ' ';
  });
  return lines_of(text);
}

// With `text` wherever a user's text can be.
Profile profile_named(const std::string& text) {
  Profile profile = sample_profile();
  profile.device_name = profile.inputs = profile.notes[0] = text;
  profile.memory.temporaries[0].name = text;
  profile.ceilings.flops_per_second[text] = 1e12;
  NodeProfile& node = profile.nodes[0];
  node.name = node.op = node.source = node.reads[0] = text;
  node.fused[0].name = node.kernels[0].name = text;
  return profile;
}

TEST(Table, SaysWhyTheStepIsSlow) {
  EXPECT_THAT(squeezed(sample_profile().table()),
              Contains("block/up/linear + block/relu forward 70 20.00 30.00 0.20 20.0% 50.0 100.0 "
                       "compute 9.00 0.00 net.cpp:10"));
  EXPECT_THAT(
      squeezed(sample_profile().table()),
      IsSupersetOf({
          "Nodes timed alone on cuda:0 (Some GPU), for float32[2, 3]",
          "side/mul forward 70 3.00 4.50 0.03 3.0% 166.7 launch 1.50 7.00 net.cpp:12",
          "sgd update 70 22.00 33.00 0.22 22.0% 272.7 unknown <15.00 0.00 net.cpp:14",
          "total forward 33.00 33.0% 30.3 197.0 15.50",
          "total all 100.00 100.0% 30.0 145.0 54.50",
          " gemm<128, 64> 19.00",
          " savings by node 24.00 us block/up/linear/matmul (net.cpp:13)",
          " critical path 97.00 us 4 of 5 nodes: matmul 67.0%, closure 22.7%, layer_norm 10.3%",
          " idle 1.00 us 1.0%; the longest gap is 1.00 us, before side/mul",
          " arena 6.00 KiB reuse saved 1.00 KiB of 7.00 KiB",
          " block/up/linear 4.00 KiB net.cpp:10 block/up/linear/matmul",
          " - A note.",
      }));
}

TEST(Table, ShowsTheViewAndTheRowsThatAreAskedFor) {
  const std::string table =
      sample_profile().render({.by = GroupBy::op, .top = 1, .view = View::as_run});
  EXPECT_THAT(table,
              AllOf(HasSubstr("timed as run"), HasSubstr("1 of 4"), Not(HasSubstr("\nmul "))));
  EXPECT_THAT(squeezed(table), Contains(HasSubstr("matmul 2 130.00 195.00")));

  Profile profile = sample_profile();
  profile.step.as_run = {};
  EXPECT_THAT(profile.table(View::as_run), HasSubstr("No step was timed in this view"));
  EXPECT_THAT(profile.table(View::alone), Not(HasSubstr("as run")));
}

TEST(Table, ClaimsNoSavingWithoutCeilings) {
  Profile profile = sample_profile();
  profile.ceilings = {};
  EXPECT_THAT(profile.table(), AllOf(HasSubstr("rank by time"), Not(HasSubstr("saving"))));
}

TEST(Table, KeepsAnAwkwardNameOnItsLine) {
  const std::string table = profile_named("a\nb\x1b[2J\xff{}\r\u2028").table();
  EXPECT_EQ(lines_of(table).size(), lines_of(sample_profile().table()).size());
  EXPECT_THAT(table, HasSubstr(R"(a\nb\x1b[2J\xff{}\r\u2028 + a\nb)"));
  EXPECT_EQ(table.find_first_of("\x1b\xff\r"), std::string::npos);
}

// Its two matmuls, of 20 and 45 us, are slow for `reason`, and its norm for another.
Profile slow_profile(const std::string& reason) {
  Profile profile = sample_profile();
  profile.nodes[0].slow_path = profile.nodes[3].slow_path = reason;
  profile.nodes[1].slow_path = "an odd width";
  return profile;
}

TEST(Table, AddsUpTheNodesOfEachSlowPath) {
  EXPECT_THAT(sample_profile().table(), Not(HasSubstr("Slow paths")));
  const std::vector lines = squeezed(slow_profile("no\nkernel").table());
  const auto title = std::ranges::find(lines, "Slow paths");
  ASSERT_GE(lines.end() - title, 4);
  EXPECT_THAT(
      std::vector(title + 1, title + 4),
      ElementsAre(
          R"( 2 nodes 65.00 us 65.0%: no\nkernel; most in block/up/linear/matmul (net.cpp:13))",
          " 1 node 10.00 us 10.0%: an odd width; most in block/norm (net.cpp:11)", ""));
}

TEST(Table, ListsTheEightLongestSlowPathsAndAddsUpTheRest) {
  Profile profile{.step = timings(55)};
  for (int time = 1; time <= 10; ++time) {
    const std::string name = std::to_string(time);
    profile.nodes.push_back({.name = name, .slow_path = "cause " + name, .time = timings(time)});
  }
  EXPECT_THAT(squeezed(profile.table()), IsSupersetOf({" 1 node 3.00 us 5.5%: cause 3; most in 3",
                                                       " 2 nodes 3.00 us 5.5%: 2 other reasons"}));
}

TEST(Table, FitsEveryWidth) {
  EXPECT_EQ(report::width_of("层e\u0301🙂"), 5U);
  EXPECT_EQ(report::shortened("e\u0301层层层层e\u0301", 6), "e\u0301…层e\u0301");
  std::string name;
  for (int part = 0; part < 30; ++part) name += "层e\u0301/";
  Profile profile = profile_named(name);
  profile.nodes[0].slow_path = name;
  for (std::size_t columns = 0; columns <= 160; ++columns) {
    for (const std::string& line : lines_of(profile.render({.columns = columns}))) {
      ASSERT_LE(report::width_of(line), columns) << line;
    }
  }
  EXPECT_THAT(profile.render({.columns = 80}), ContainsRegex("median us .* bound +saving us\n"));
}

// Its first node holds a repeated op and sixty others.
Profile heavily_fused() {
  Profile profile = sample_profile();
  std::vector<FusedOp>& fused = profile.nodes[0].fused;
  for (int index = 0; index < 60; ++index) {
    fused.push_back({.name = "some/long/scope/and/op" + std::to_string(index)});
  }
  fused.push_back({.name = "block/relu"});
  return profile;
}

TEST(Table, CountsTheFusedOpsThatDoNotFitAndShortensAnEndlessKernel) {
  Profile profile = heavily_fused();
  profile.nodes[0].kernels[0].name = std::string(2000, 'k');
  EXPECT_THAT(profile.table(),
              AllOf(HasSubstr("\nblock/up/linear + block/relu ×2 + some/"),
                    HasSubstr("and/op2 + 57 more "), Not(HasSubstr(std::string(120, 'k')))));
  EXPECT_THAT(profile.render({.columns = 80}), HasSubstr("\nblock/up/linear + 62 more "));
}

TEST(Csv, HasAHeaderAndARecordForEachRow) {
  EXPECT_EQ(sample_profile().render({.format = ReportFormat::csv, .by = GroupBy::op, .top = 1}),
            "name,nodes,depth,calls,median_us,p95_us,spread_us,share,flops,bytes,"
            "tflops_per_second,gb_per_second,bound,saving_us\r\n"
            "\"matmul\",2,1,70,65.000,97.500,0.650,0.650000,3000000000,4000000,46.153846,61.538,"
            "compute,33.000\r\n");
  const std::vector lines = lines_of(sample_profile().render({.format = ReportFormat::csv}));
  ASSERT_EQ(lines.size(), 6U);
  EXPECT_EQ(std::ranges::count(lines[1], ','), std::ranges::count(lines[0], ','));
}

TEST(Csv, NamesStayText) {
  const std::vector<std::pair<std::string, std::string>> cells{
      {"a,\"b\"\r\n层", "\"a,\"\"b\"\"\r\n层\""},
      {"=1+1", "\"'=1+1\""},
      {" \t@SUM(A1)", "\"' \t@SUM(A1)\""},
      {"-x", "\"'-x\""},
      {"+x", "\"'+x\""},
      {"a-b\x1b\xff", "\"a-b\\x1b\uFFFD\""}};
  for (const auto& [name, cell] : cells) {
    EXPECT_THAT(profile_named(name).render({.format = ReportFormat::csv}),
                HasSubstr(std::string("\r\n").append(cell).append(",").append(cell)));
  }
}

TEST(Dot, HasEachDependenceAndKeepsNamesText) {
  const std::string dot = profile_named("\"]; \\N <b>&lt;\n").render({.format = ReportFormat::dot});
  EXPECT_THAT(dot, HasSubstr(R"(n0 [label="\\\"]; \\\\N <b>&amp;lt;\\n\n)"));
  EXPECT_THAT(lines_of(dot), IsSupersetOf({"  n0 -> n1 [color=red3, penwidth=2];", "  n0 -> n2;",
                                           "  n1 -> n3 [color=red3, penwidth=2];", "  n2 -> n3;",
                                           "  n3 -> n4 [color=red3, penwidth=2, style=dashed];"}));
}

TEST(Dot, ListsEightFusedNamesAndCountsTheRest) {
  EXPECT_THAT(heavily_fused().render({.format = ReportFormat::dot}),
              AllOf(HasSubstr(R"(linear\n+ block/relu ×2\n)"), HasSubstr(R"(op6\n+ 53 more\n)")));
}

TEST(JsonReport, HoldsTheRowsAndTheAnalyses) {
  const json report =
      json::parse(sample_profile().render({.format = ReportFormat::json, .top = 2}));
  ASSERT_EQ(report.at("rows").size(), 2U);
  EXPECT_EQ(report["rows"][0].at("forward"), "block/up/linear");
  EXPECT_EQ(report["rows"][0].at("saving_us"), 24);
  EXPECT_EQ(report["timeline"].at("critical_path").at(1), "block/norm");
  EXPECT_EQ(report["memory"].at("live_at_peak").at(0).at("source"), "net.cpp:10");
}

struct Slice {
  std::string name;
  double start = 0;
  double end = 0;
};

// Nanoseconds as the least careful viewer finds them.
double nanoseconds(const json& microseconds) {
  return std::floor(microseconds.get<double>() * 1000);
}

std::map<int, std::vector<Slice>> tracks_of(const json& events) {
  std::map<int, std::vector<Slice>> tracks;
  for (const json& event : events) {
    if (event.at("ph") != "X") continue;
    const double start = nanoseconds(event.at("ts"));
    std::vector<Slice>& track = tracks[event.at("tid")];
    EXPECT_GE(start, track.empty() ? 0 : track.back().end) << "an overlap at " << event;
    track.push_back({event.at("name"), start, start + nanoseconds(event.at("dur"))});
    EXPECT_GT(track.back().end, start);
  }
  return tracks;
}

// Each end of an arrow binds to the slice of its track that encloses it.
std::vector<std::string> arrows_of(const json& events) {
  const auto tracks = tracks_of(events);
  std::map<int, std::string> arrows;
  for (const json& event : events) {
    if (event.at("ph") != "s" && event.value("bp", "") != "e") continue;
    const double time = nanoseconds(event.at("ts"));
    for (const Slice& slice : tracks.at(event.at("tid"))) {
      if (slice.start > time || time >= slice.end) continue;
      arrows[event.at("id")] += slice.name + (event.at("ph") == "s" ? " > " : "");
    }
  }
  std::vector<std::string> texts;
  texts.reserve(arrows.size());
  for (const auto& [id, text] : arrows) texts.push_back(text);
  return texts;
}

json events_of(const Profile& profile) {
  return json::parse(profile.render({.format = ReportFormat::trace})).at("traceEvents");
}

TEST(Trace, HasATrackForEachStreamAnArrowForEachDependenceAndTheMemory) {
  const json events = events_of(sample_profile());
  const auto tracks = tracks_of(events);
  EXPECT_EQ(tracks.at(1).size(), 4U);
  ASSERT_EQ(tracks.at(2).size(), 1U);
  EXPECT_EQ(tracks.at(2)[0].start, 21'000);
  EXPECT_EQ(tracks.at(2)[0].end, 25'000);
  EXPECT_THAT(
      arrows_of(events),
      ElementsAre("block/up/linear > block/norm", "block/up/linear > side/mul",
                  "block/norm > block/up/linear/matmul", "side/mul > block/up/linear/matmul"));
  std::vector<json> others;
  for (const json& event : events) {
    if (event.at("ph") == "C") others.push_back(event.at("args").at("bytes"));
    if (event.at("name") == "thread_name") others.push_back(event.at("args").at("name"));
  }
  EXPECT_EQ(json(others), json::parse(R"(["stream 0", "stream 1", 4096, 5120, 6144, 2048, 0])"));
}

TEST(Trace, KeepsApartNodesThatTouchOverlapOrTakeNoTime) {
  Profile profile{.step = timings(1)};
  std::vector<std::string> arrows;
  for (std::size_t index = 0; index < 500; ++index) {
    const double start = 1.001 * static_cast<double>(index);
    const std::array lengths{1.001, 1.001, 0.0, 2.5, -1.0};
    profile.nodes.push_back(
        {.name = std::to_string(index), .typical = between(start, start + lengths.at(index % 5))});
    if (index == 0) continue;
    profile.nodes.back().predecessors = {index - 1};
    arrows.push_back(profile.nodes[index - 1].name + " > " + profile.nodes[index].name);
  }
  EXPECT_EQ(arrows_of(events_of(profile)), arrows);
}

// A real profile of an H100, which every release must open. Never write it again.
TEST(StoredProfile, OfVersionOneOpensWithEveryNodeAndArrowInItsTrace) {
  const Profile profile = Profile::load(REPRISE_TEST_FOLDER "/version_1.json");
  ASSERT_EQ(profile.nodes.size(), 22U);
  EXPECT_THAT(squeezed(profile.table()),
              IsSupersetOf({"fc1/linear + relu forward 115 16.93 17.10 0.10 19.0% 6.07 134.2 "
                            "bandwidth 15.00 0.00 mlp.cpp:18",
                            " arena 3.77 MiB reuse saved 6.29 MiB of 10.06 MiB"}));
  std::vector<std::string> arrows;
  for (const NodeProfile& node : profile.nodes) {
    for (const std::size_t earlier : node.predecessors) {
      arrows.push_back(profile.nodes[earlier].name + " > " + node.name);
    }
  }
  EXPECT_EQ(arrows_of(events_of(profile)), arrows);
}

class ProfileFile : public testing::Test {
 protected:
  [[nodiscard]] Profile load(std::string_view text) const {
    write_file(path_, text);
    return Profile::load(path_);
  }

  template <class... Parts>
  void expect_refused(const std::string& text, const Parts&... parts) const {
    EXPECT_THAT([&] { (void)load(text); }, fails_with<FileError>("my profile.json", parts...));
  }

  // The sample's file with one value replaced.
  [[nodiscard]] std::string edited(const std::string& pointer, const json& value) const {
    json document = json::parse(saved_);
    document[json::json_pointer(pointer)] = value;
    return document.dump();
  }

  ScratchFolder folder_;
  std::filesystem::path path_ = folder_ / "my profile.json";
  std::string saved_ = sample_profile().json();
};

TEST_F(ProfileFile, HasTheKeysOfItsFormat) {
  const json document = json::parse(saved_);
  EXPECT_EQ(document.at("format"), "reprise-profile");
  EXPECT_EQ(document.at("version"), 1);
  EXPECT_EQ(document.at("step_us"), 102);
  const json& node = document.at("nodes").at(0);
  EXPECT_EQ(node.at("phase"), "forward");
  EXPECT_EQ(node.at("median_us"), 20);
  EXPECT_EQ(node.at("fused"), json::array({"block/relu"}));
  EXPECT_EQ(node.at("views").at("as_run"),
            json::parse(R"({"calls": 60, "median_us": 40, "p95_us": 60, "spread_us": 0.4})"));
}

TEST_F(ProfileFile, FallsBackOnTheOnlyViewThatWasTimed) {
  Profile as_run_only = sample_profile();
  as_run_only.step.alone = {};
  EXPECT_EQ(json::parse(as_run_only.json()).at("nodes").at(0).at("median_us"), 40);
  EXPECT_EQ(load(as_run_only.json()).json(), as_run_only.json());
  Profile alone_only = sample_profile();
  alone_only.step.as_run = {};
  EXPECT_EQ(json::parse(alone_only.json()).at("step_us"), 51);
  EXPECT_EQ(load(alone_only.json()).json(), alone_only.json());
}

TEST_F(ProfileFile, ReadsBackAsItWasSavedOrTheErrorNamesThePath) {
  const Profile profile = sample_profile();
  profile.save(path_);
  EXPECT_EQ(Profile::load(path_).json(), saved_);
  EXPECT_EQ(Profile::load(path_).table(), profile.table());
  EXPECT_THAT([&] { profile.save(folder_ / "absent/profile.json"); },
              fails_with<FileError>("absent/profile.json", "No such file"));
  EXPECT_THAT([&] { (void)Profile::load(folder_ / "absent"); },
              fails_with<FileError>("No such file"));
  EXPECT_THAT([&] { (void)Profile::load(folder_.path()); },
              fails_with<FileError>("Is a directory"));
}

TEST_F(ProfileFile, NamesStayTextInEachJsonFormat) {
  const auto expect_name = [&](const std::string& name, const std::string& expected) {
    const Profile profile = profile_named(name);
    EXPECT_EQ(load(profile.json()).nodes[0].name, expected);
    EXPECT_EQ(tracks_of(events_of(profile)).at(1).at(0).name, expected);
    const json report = json::parse(profile.render({.format = ReportFormat::json}));
    EXPECT_EQ(report["timeline"]["critical_path"][0], expected);
  };
  for (const std::string& name :
       std::vector<std::string>{R"(", "op": "\)", "two\r\nlines\t", "层/слой/طبقة/🙂",
                                std::string("a\0b", 3), "{}", ""}) {
    expect_name(name, name);
  }
  expect_name("bad\xff/cut\xe5\xb1", "bad\uFFFD/cut\uFFFD");
}

TEST_F(ProfileFile, KeepsASlowPathAsTextForEachFormat) {
  const std::string reason = "=\"a\",\n<b>";
  const Profile profile = load(slow_profile(reason).json());
  EXPECT_EQ(profile.nodes[3].slow_path, reason);
  EXPECT_EQ(profile.nodes[2].slow_path, "");
  EXPECT_THAT(saved_, Not(HasSubstr("slow_path")));
  EXPECT_THAT(profile.render({.format = ReportFormat::csv}),
              AllOf(HasSubstr(",slow_path\r\n"), HasSubstr(",\"'=\"\"a\"\",\n<b>\"\r\n")));
  EXPECT_EQ(json::parse(profile.render({.format = ReportFormat::json}))["rows"][0]["slow_path"],
            reason);
  std::vector<std::string> traced;
  for (const json& event : events_of(profile)) {
    if (event.at("ph") == "X") traced.push_back(event.at("args").value("slow_path", "none"));
  }
  EXPECT_THAT(traced, ElementsAre(reason, "an odd width", "none", reason, "none"));
}

TEST_F(ProfileFile, ReadsTheSameAfterOtherToolsHaveRewrittenIt) {
  json document = json::parse(saved_);
  document["comment"] = {{"nodes", {1, 2}}};
  document["nodes"][1]["owner"] = nullptr;
  document["nodes"][1]["predecessors"] = {0.0};
  document["nodes"][1]["forward"] = nullptr;
  std::string windows = "\xef\xbb\xbf";
  for (const std::string& line : lines_of(document.dump(1, '\t'))) windows += line + "\r\n";
  EXPECT_EQ(load(windows).json(), saved_);
  EXPECT_EQ(load(document.dump()).json(), saved_);
}

TEST_F(ProfileFile, NeedsOnlyItsRequiredKeys) {
  const Profile profile =
      load(R"({"format": "reprise-profile", "version": 1, "step_us": 9, "nodes": [
      {"name": "a", "op": "add", "phase": "forward", "median_us": 3, "fused": ["relu"]},
      {"name": "b", "op": "sgd", "phase": "update", "median_us": 5}]})");
  EXPECT_THAT(squeezed(profile.table()), Contains("a + relu forward 1 3.00 3.00 37.5%"));
  EXPECT_EQ(tracks_of(events_of(profile)).at(1).size(), 2U);
}

TEST_F(ProfileFile, TakesAnEditedMedianAndSaysSo) {
  const Profile profile = load(edited("/nodes/1/median_us", 100));
  EXPECT_EQ(profile.nodes[1].time.alone.median.count(), 100);
  EXPECT_THAT(profile.notes.back(), HasSubstr("median_us differs"));
}

TEST_F(ProfileFile, HasNoTimeBetweenZeroAndHalfANanosecond) {
  EXPECT_EQ(load(edited("/step_us", 5e-324)).step.as_run.median.count(), 0);
  EXPECT_EQ(load(edited("/between_steps/median_us", 0.0004)).between_steps.median.count(), 0);
  EXPECT_EQ(load(edited("/step_us", 0.001)).step.as_run.median.count(), 0.001);
}

TEST_F(ProfileFile, IsKnownToBeCutOffWhereverItEnds) {
  for (std::size_t length = 1; length < saved_.size() - 1; length += 7) {
    expect_refused(saved_.substr(0, length), "cut off");
  }
}

TEST_F(ProfileFile, OfAnotherKindOrVersionIsRefusedWithTheCause) {
  const Profile profile = sample_profile();
  expect_refused(" \n", "empty");
  expect_refused("\x1f\x8b\x08", "gzipped");
  expect_refused("\xff\xfe{", "UTF-16");
  expect_refused("{}", "not a Reprise profile");
  expect_refused(profile.render({.format = ReportFormat::csv}), "not a Reprise profile", "name,op");
  expect_refused(profile.render({.format = ReportFormat::html}), "HTML");
  expect_refused(profile.render({.format = ReportFormat::trace}), "Chrome trace");
  expect_refused(profile.render({.format = ReportFormat::json}), "reprise-report");
  expect_refused(R"({"nodes": 7, "format": "reprise-profile", "version": 2})", "version 2",
                 "newer");
  expect_refused("{\n\"a\": NaN}", "not valid JSON", "line 2");
  expect_refused(saved_ + saved_, "not valid JSON");
  expect_refused(R"({"steps": 1, "steps": 2})", "\"steps\" twice");
}

TEST_F(ProfileFile, BeyondALimitIsRefused) {
  expect_refused("{\"a\":" + std::string(1'000'000, '['), "nested more than 64 deep");
  write_file(path_, saved_);
  resize_file(path_, (std::size_t{512} << 20U) + 1);
  EXPECT_THAT([&] { (void)Profile::load(path_); }, fails_with<FileError>("limit of 512.00 MiB"));
}

TEST_F(ProfileFile, WithABadValueIsRefusedWithItsPlace) {
  expect_refused(edited("/nodes/2/name", 3), "nodes[2].name is 3", "text");
  expect_refused(edited("/nodes/2/median_us", nullptr), "nodes[2].median_us is missing");
  expect_refused(edited("/nodes/2/phase", "sideways"), "nodes[2].phase", "sideways");
  expect_refused(edited("/nodes/2/lane", 0.5), "nodes[2].lane", "whole number");
  expect_refused(edited("/nodes/2/median_us", -1), "side/mul", "median_us is -1");
  expect_refused(edited("/nodes/2/predecessors/0", 2), "side/mul", "predecessor 2");
  expect_refused(edited("/nodes/3/forward", 5), "forward is 5", "only 5 nodes");
  expect_refused(edited("/memory/temporaries/1/last_node", 5), "temporaries[1]", "last_node");

  Profile profile = sample_profile();
  profile.nodes.pop_back();
  EXPECT_THAT([&] { (void)profile.table(); }, fails_with<InvalidArgument>("last_node is 4"));
}

TEST_F(ProfileFile, WithAnyNumberChangedIsRefusedOrRendersInFiniteFigures) {
  const json values = json::parse(saved_).flatten();
  int rendered = 0;
  for (const auto& [pointer, value] : values.items()) {
    if (!value.is_number() || pointer.starts_with("/nodes/1")) continue;
    for (const json& other :
         {json(0), json(4), json(1e-300), json(1e300), json(~std::uint64_t{0})}) {
      Profile profile;
      try {
        profile = load(edited(pointer, other));
      } catch (const FileError&) {
        continue;
      }
      const std::string text = profile.table() + profile.render({.format = ReportFormat::trace}) +
                               profile.render({.format = ReportFormat::dot});
      EXPECT_THAT(text, Not(testing::AnyOf(HasSubstr("inf"), HasSubstr("nan"))))
          << pointer << other;
      ++rendered;
    }
  }
  EXPECT_GT(rendered, 100);
}

TEST_F(ProfileFile, WithNoNodesRendersInEveryFormat) {
  const Profile profile = load(Profile{.step = timings(1)}.json());
  for (const ReportFormat format : kFormats) {
    for (const GroupBy by : kGroupings) EXPECT_NE(profile.render({.format = format, .by = by}), "");
  }
}

}  // namespace
}  // namespace reprise::test
