#include <gmock/gmock.h>

#include <algorithm>

#include "tests/project/layering.h"
#include "tests/project/pages.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

const SourceTree& project() {
  static const SourceTree tree = read_tree(REPRISE_SOURCE_DIR);
  return tree;
}

TEST(Project, IncludesPointOneWay) {
  ASSERT_TRUE(project().contains("include/reprise/ops.h"));
  EXPECT_THAT(layering_faults(project()), IsEmpty());
}

TEST(Project, CodeInTheDocsIsCompiled) {
  ASSERT_TRUE(project().contains("README.md"));
  EXPECT_THAT(uncompiled_blocks(project()), IsEmpty());
}

TEST(Project, LinksInTheDocsResolve) {
  ASSERT_TRUE(project().contains("README.md"));
  EXPECT_THAT(broken_links(project()), IsEmpty());
}

TEST(Project, OnlyCHasCsHeadersAndMacrosForNumbers) {
  const testing::Matcher<std::string_view> is_of_c = testing::ContainsRegex(
      "^#define [A-Za-z0-9_]+ +[-(]*[0-9]|^#include <(assert|ctype|errno|fenv|float|inttypes|limits"
      "|locale|math|setjmp|signal|std[a-z]+|string|time|uchar|wchar|wctype)\\.h>");
  for (const auto& [path, text] : project()) {
    if (!is_code(path) || path.ends_with(".c")) continue;
    const auto count = std::ranges::count_if(trimmed_lines(text), [&](std::string_view line) {
      return line.starts_with('#') && is_of_c.Matches(line);
    });
    EXPECT_EQ(count > 0, path == "include/reprise/c_api.h") << path;
  }
}

// The faults of a small project to which `file` is added.
std::vector<std::string> faults_with(const std::string& file, const std::string& text) {
  SourceTree tree{{"include/reprise/cuda.h", "#include <cudnn.h>"},
                  {"include/reprise/ops.h", "#include <vector>"},
                  {"include/reprise/reprise.h", R"(#include "reprise/ops.h")"},
                  {"src/base/text.h", ""},
                  {"src/record/issue.h", ""},
                  {"src/tensor/op.h", ""},
                  {"examples/model.h", ""}};
  tree[file] = text;
  return layering_faults(tree);
}

TEST(LayeringCheck, AllowsLowerLayersThePublicApiAndTheOwnFolder) {
  EXPECT_THAT(faults_with("graph/a.h", R"(#include "base/text.h")"), IsEmpty());
  EXPECT_THAT(faults_with("src/nn/a.cpp", R"(#include "record/issue.h")"), IsEmpty());
  EXPECT_THAT(faults_with("ops/sum/a.cu", R"(#include "reprise/ops.h")"), IsEmpty());
  EXPECT_THAT(faults_with("examples/a.cpp", R"(#include "model.h")"), IsEmpty());
}

TEST(LayeringCheck, FindsAnIncludeOfAHigherLayerHoweverItIsSpelled) {
  for (const std::string name :
       {R"("tensor/op.h")", "<tensor/op.h>", R"("src/tensor/op.h")", R"("../tensor/op.h")"}) {
    EXPECT_THAT(faults_with("src/memory/a.cpp", "\n#include " + name),
                ElementsAre(StartsWith("src/memory/a.cpp:2: ")));
  }
}

TEST(LayeringCheck, FindsInternalsUsedWhereOnlyThePublicApiMayBe) {
  const auto refused = ElementsAre(HasSubstr("may not use"));
  EXPECT_THAT(faults_with("src/nn/a.cpp", R"(#include "tensor/op.h")"), refused);
  EXPECT_THAT(faults_with("examples/a.cpp", R"(#include "base/text.h")"), refused);
  EXPECT_THAT(faults_with("bench/a.cpp", R"(#include "examples/model.h")"), refused);
  EXPECT_THAT(faults_with("include/reprise/a.h", R"(#include "base/text.h")"), refused);
}

TEST(LayeringCheck, FindsTheOpsBelowTheirLayerEvenThroughAnotherHeader) {
  const auto refused = ElementsAre(HasSubstr("brings in the ops"));
  EXPECT_THAT(faults_with("src/record/a.cpp", R"(#include "reprise/ops.h")"), refused);
  EXPECT_THAT(faults_with("src/profile/a.cpp", R"(#include "reprise/reprise.h")"), refused);
}

TEST(LayeringCheck, FindsALibraryInAPublicHeader) {
  for (const std::string name : {"<fmt/format.h>", "<cuda_runtime.h>", R"("reprise/cuda.h")"}) {
    EXPECT_EQ(faults_with("include/reprise/a.h", "#include " + name).size(), 1U) << name;
  }
  EXPECT_EQ(faults_with("include/reprise/cuda.h", "#include <glog/logging.h>").size(), 1U);
}

TEST(LayeringCheck, FindsCudaInTheGraphLayerButNotInItsComments) {
  for (const char* code : {"#include <cuda.h>", "cudaStream_t s;", "struct CUstream_st;"}) {
    EXPECT_THAT(faults_with("graph/a.h", code), ElementsAre(HasSubstr("CUDA"))) << code;
  }
  EXPECT_THAT(faults_with("graph/a.h", "int current;  // As cudaMalloc aligns."), IsEmpty());
}

TEST(LayeringCheck, FindsTheFoldersOfACircleAndNoOthers) {
  const SourceTree tree{{"ops/a/a.h", R"(#include "ops/b/b.h")"},
                        {"ops/b/b.h", R"(#include "ops/c/c.h")"},
                        {"ops/c/c.h", ""},
                        {"ops/c/c.cpp", R"(#include "ops/b/b.h")"}};
  EXPECT_THAT(layering_faults(tree), ElementsAre(StartsWith("ops/b/ "), StartsWith("ops/c/ ")));
}

TEST(LayeringCheck, FindsAFolderWithNoRule) {
  EXPECT_THAT(faults_with("src/new/a.cpp", ""), ElementsAre(HasSubstr("has no row")));
}

TEST(PagesCheck, FindsCodeThatNoExampleOrTestHolds) {
  const SourceTree tree{{"examples/a.cpp", "void f() {\n  one();\n  two();\n  three();\n}\n"},
                        {"src/base/b.cpp", "four();\n"},
                        {"README.md", "```cpp\none();\ntwo();\n```\n```sh\nmake\n```\n"},
                        {"docs/a.md", "```cpp\none();\nthree();\n```\n```cpp\nfour();\n```\n"}};
  EXPECT_THAT(uncompiled_blocks(tree),
              ElementsAre(StartsWith("docs/a.md:1: "), StartsWith("docs/a.md:5: ")));
}

TEST(PagesCheck, FindsLinksToMissingFilesAndHeadings) {
  const SourceTree tree{
      {"README.md",
       "[a](docs/a.md#the-plan-in-short) [b](docs) [c](https://example.org) `[&](int x)`\n"
       "```\n[&](int x) {}\n```\n"},
      {"docs/a.md",
       "## The `Plan`, in short\n[a](../README.md) [b](README.md) [c](#absent)\n[d]: gone.md\n"}};
  EXPECT_THAT(broken_links(tree), ElementsAre("docs/a.md:2: README.md leads nowhere",
                                              "docs/a.md:2: #absent leads nowhere",
                                              "docs/a.md:3: gone.md leads nowhere"));
}

}  // namespace
}  // namespace reprise::test
