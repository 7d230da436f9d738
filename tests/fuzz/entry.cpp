// What libFuzzer calls, for the target that REPRISE_FUZZ_TARGET names. With --seeds=FOLDER the
// fuzzer first writes that target's seeds there. libFuzzer itself ignores a flag with two dashes.

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <system_error>

#include "tests/fuzz/target.h"

namespace {

namespace fs = std::filesystem;
using reprise::fuzz::REPRISE_FUZZ_TARGET;

struct Scratch {
  fs::path folder = fs::temp_directory_path() / ("reprise-fuzz-" + std::to_string(getpid()));

  Scratch() { fs::create_directory(folder); }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
};

const fs::path& scratch() {
  static const Scratch own;
  return own.folder;
}

void write_seeds(const fs::path& folder) {
  fs::create_directories(folder);
  for (int number = 0; const std::string& seed : REPRISE_FUZZ_TARGET().seeds(scratch())) {
    reprise::fuzz::set_contents(folder / ("seed-" + std::to_string(number++)), seed);
  }
}

std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's own.
// libFuzzer refers to some of these weakly, and so misses them if they are hidden.
#pragma GCC visibility push(default)
extern "C" {

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

int LLVMFuzzerInitialize(int* count, char*** arguments) {
  constexpr std::string_view kFlag = "--seeds=";
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument.starts_with(kFlag)) write_seeds(argument.substr(kFlag.size()));
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  (void)REPRISE_FUZZ_TARGET().accepts(as_text(data, size), scratch());
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                    unsigned seed) {
  const auto mutate = REPRISE_FUZZ_TARGET().mutate;
  if (mutate != nullptr && seed % 2 == 0) {
    std::mt19937 random(seed);
    const std::string changed = mutate(as_text(data, size), random);
    if (changed.size() <= max_size && changed != as_text(data, size)) {
      std::ranges::copy(changed, data);
      return changed.size();
    }
  }
  return LLVMFuzzerMutate(data, size, max_size);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
