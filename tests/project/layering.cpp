#include "tests/project/layering.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <utility>

namespace reprise::test {
namespace {

constexpr std::string_view kPublic = "include/reprise/";
constexpr std::string_view kCudaHeader = "include/reprise/cuda.h";
constexpr std::string_view kOpsHeaders = "include/reprise/ops";  // ops.h and the folder ops/.

struct Layer {
  std::string_view folder;
  /// Folders and files that it may include, beside its own and the public headers.
  std::vector<std::string_view> uses;
  /// Whether it must link without `ops/`.
  bool below_ops = false;
};

const Layer* layer_of(std::string_view path) {
  const auto device_and = [](std::vector<std::string_view> more) {
    more.insert(more.end(), {"src/base/", "src/memory/", "src/backends/", "src/device/", "graph/"});
    return more;
  };
  const auto runtime_and = [&](std::vector<std::string_view> more) {
    more.insert(more.end(), {"src/tensor/", "src/debug/", "src/record/", "src/compile/"});
    return device_and(std::move(more));
  };
  // clang-format off
  static const std::vector<Layer> layers{
      {kPublic,           {}},
      {"src/base/",       {}, true},
      {"src/memory/",     {"src/base/"}, true},
      {"src/backends/",   {"src/base/", "src/memory/"}, true},
      {"src/device/",     {"src/base/", "src/memory/", "src/backends/"}, true},
      {"graph/",          {"src/base/"}, true},
      {"src/tensor/",     device_and({}), true},
      {"src/debug/",      device_and({"src/tensor/"}), true},
      {"src/record/",     device_and({"src/tensor/", "src/debug/"}), true},
      {"src/compile/",    runtime_and({}), true},
      {"src/timing/",     device_and({}), true},
      {"src/execute/",    runtime_and({"src/timing/"}), true},
      {"src/random/",     runtime_and({}), true},
      {"src/report/",     {"src/base/"}, true},
      {"src/collective/", runtime_and({}), true},
      {"src/profile/",    runtime_and({"src/timing/", "src/execute/", "src/collective/",
                                       "src/report/"}), true},
      {"src/c_api/",      {"src/base/"}, true},
      {"ops/",            runtime_and({"src/random/", "src/collective/collectives.h"})},
      {"src/nn/",         {"src/base/", "src/record/issue.h", "ops/optimizer/freezing.h"}},
      {"src/io/",         runtime_and({"src/timing/", "ops/base/operands.h",
                                       "ops/optimizer/saved_state.h"})},
      {"models/",         {}},
      {"examples/",       {"models/"}},
      {"tools/",          {"src/base/", "src/report/", "src/device/inventory.h",
                           "examples/command_line/"}},
      {"bench/",          {"models/"}},
      {"python/",         {}},
  };
  // clang-format on
  const auto found = std::ranges::find_if(
      layers, [&](const Layer& layer) { return path.starts_with(layer.folder); });
  return found == layers.end() ? nullptr : &*found;
}

struct Include {
  std::size_t line;
  std::string name;
  /// Empty for a header from outside the project.
  std::string path;
};

std::vector<Include> includes_of(const SourceTree& tree, const std::string& file) {
  std::vector<Include> includes;
  std::size_t number = 0;
  for (const std::string_view line : trimmed_lines(tree.at(file))) {
    ++number;
    if (!line.starts_with("#include")) continue;
    const std::size_t start = line.find_first_of("\"<") + 1;
    const std::string name(line.substr(start, line.find_first_of("\">", start) - start));
    Include include{.line = number, .name = name};
    // The compiler's order of search.
    for (const std::string& path :
         {beside(file, name), beside("include/", name), beside("src/", name), beside("", name)}) {
      if (path != file && tree.contains(path)) {
        include.path = path;
        break;
      }
    }
    includes.push_back(include);
  }
  return includes;
}

// Whether including `start` brings in the public header `wanted` through public headers alone.
bool brings_in(const SourceTree& tree, const std::string& start, std::string_view wanted) {
  std::set<std::string> seen;
  std::vector<std::string> pending{start};
  while (!pending.empty()) {
    const std::string path = pending.back();
    pending.pop_back();
    if (path.starts_with(wanted)) return true;
    if (!path.starts_with(kPublic) || !seen.insert(path).second) continue;
    for (const Include& include : includes_of(tree, path)) pending.push_back(include.path);
  }
  return false;
}

bool is_standard(const Include& include) {
  if (include.name == "stddef.h" || include.name == "stdint.h") return true;  // For the C API.
  return include.path.empty() && include.name.find_first_of("./") == std::string::npos;
}

bool is_cuda(const Include& include) {
  if (!include.path.empty() || is_standard(include)) return include.path == kCudaHeader;
  return include.name.starts_with("cu") || include.name.starts_with("nv") ||
         include.name.starts_with("nccl");
}

// Empty if the include is allowed.
std::string_view objection(const SourceTree& tree, const std::string& file, const Layer& layer,
                           const Include& include) {
  if (is_cuda(include)) {
    const bool barred =
        layer.folder == "graph/" || (layer.folder == kPublic && file != kCudaHeader);
    return barred ? "needs the CUDA Toolkit" : "";
  }
  if (include.path.empty()) {
    return layer.folder == kPublic && !is_standard(include) ? "is neither public nor standard" : "";
  }
  if (layer.below_ops && brings_in(tree, include.path, kOpsHeaders)) return "brings in the ops";
  const auto holds = [&](std::string_view used) { return include.path.starts_with(used); };
  const bool allowed =
      holds(kPublic) || holds(layer.folder) || std::ranges::any_of(layer.uses, holds);
  return allowed ? "" : "is in a layer that this one may not use";
}

bool is_cuda_name(std::string_view word) {
  const auto next_is = [&](std::string_view prefix, std::string_view letters) {
    return word.starts_with(prefix) && word.find_first_of(letters, prefix.size()) == prefix.size();
  };
  constexpr std::string_view kUpper = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return next_is("CU", "abcdefghijklmnopqrstuvwxyz") || next_is("cuda", kUpper) ||
         next_is("cublas", kUpper) || next_is("cudnn", kUpper) || next_is("curand", kUpper) ||
         next_is("nccl", kUpper);
}

// A forward declaration names a CUDA type with no include, so the words themselves are checked.
void find_cuda_names(const std::string& file, std::string_view text,
                     std::vector<std::string>& faults) {
  std::size_t number = 0;
  for (const std::string_view line : trimmed_lines(text)) {
    ++number;
    std::string word;
    for (const char letter : std::string(line.substr(0, line.find("//"))) + ' ') {
      if (std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_') {
        word += letter;
        continue;
      }
      if (is_cuda_name(word)) {
        faults.push_back(fmt::format("{}:{}: {} is CUDA's", file, number, word));
      }
      word.clear();
    }
  }
}

std::string folder_of(const std::string& path) {
  return path.substr(0, path.rfind('/') + 1);
}

using FolderUses = std::map<std::string, std::set<std::string>>;

// What is left after taking away, again and again, each folder that uses none of the rest or that
// none of them uses.
std::vector<std::string> folders_in_circles(FolderUses uses) {
  const auto is_in_no_circle = [&](const FolderUses::value_type& folder) {
    const auto is_left = [&](const std::string& used) { return uses.contains(used); };
    const auto uses_it = [&](const auto& other) { return other.second.contains(folder.first); };
    return std::ranges::none_of(folder.second, is_left) || std::ranges::none_of(uses, uses_it);
  };
  for (auto free = uses.begin();
       (free = std::ranges::find_if(uses, is_in_no_circle)) != uses.end();) {
    uses.erase(free);
  }
  std::vector<std::string> folders;
  for (const auto& [folder, used] : uses) folders.push_back(folder);
  return folders;
}

}  // namespace

std::vector<std::string> layering_faults(const SourceTree& tree) {
  std::vector<std::string> faults;
  FolderUses uses;
  for (const auto& [file, text] : tree) {
    if (!is_code(file) || file.starts_with("tests/")) continue;
    const Layer* layer = layer_of(file);
    if (layer == nullptr) {
      faults.push_back(file + ": its folder has no row in tests/project/layering.cpp");
      continue;
    }
    for (const Include& include : includes_of(tree, file)) {
      if (const std::string_view why = objection(tree, file, *layer, include); !why.empty()) {
        faults.push_back(fmt::format("{}:{}: {} {}", file, include.line, include.name, why));
      } else if (!include.path.starts_with(kPublic) && folder_of(include.path) != folder_of(file)) {
        uses[folder_of(file)].insert(folder_of(include.path));
      }
    }
    if (layer->folder == "graph/") find_cuda_names(file, text, faults);
  }
  for (const std::string& folder : folders_in_circles(std::move(uses))) {
    faults.push_back(folder + " is in a circle of includes");
  }
  return faults;
}

}  // namespace reprise::test
