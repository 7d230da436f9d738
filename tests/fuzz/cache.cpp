#include "ops/codegen/disk_cache.h"
#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

namespace fs = std::filesystem;
using ops::DiskCache;

constexpr std::string_view kKey = "fastest of 24";

// The file in which the cache of `scratch` keeps the key, after it has stored `value` there.
fs::path store(const fs::path& scratch, std::string_view value) {
  DiskCache(scratch.string()).store(kKey, value);
  return fs::directory_iterator(scratch / "v1")->path();
}

std::vector<std::string> seeds(const fs::path& scratch) {
  std::vector<std::string> entries;
  for (const std::string& value :
       {std::string(), std::string("7"), std::string("\177ELF\0\n", 6)}) {
    entries.push_back(contents_of(store(scratch, value)));
  }
  return entries;
}

bool accepts(std::string_view bytes, const fs::path& scratch) {
  const DiskCache cache(scratch.string());
  const fs::path path = store(scratch, bytes);
  require(cache.find(kKey) == bytes, "any value comes back, whatever file was in its place");

  set_contents(path, bytes);
  const std::optional<std::string> value = cache.find(kKey);
  if (!value) return false;
  require(contents_of(store(scratch, *value)) == bytes,
          "a value is found only in the very file that storing it makes");
  return true;
}

}  // namespace

Target cache_target() {
  return {.seeds = seeds, .accepts = accepts};
}

}  // namespace reprise::fuzz
