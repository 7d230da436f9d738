#include "ops/codegen/compiler.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <memory>
#include <mutex>
#include <type_traits>
#include <vector>

#include "ops/codegen/embedded_headers.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

constexpr const char* kLanguage = "--std=c++17";
// Without fused multiply-adds, joining two expressions leaves every bit of the result as it was.
constexpr const char* kNoContraction = "--fmad=false";

void check(nvrtcResult status, std::string_view call) {
  if (status != NVRTC_SUCCESS) {
    throw BackendError(fmt::format("{} failed: {}", call, nvrtcGetErrorString(status)));
  }
}

std::string version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor), "nvrtcVersion");
  return fmt::format("{}.{}", major, minor);
}

// NVRTC opens this library by its name alone, and so misses it unless their folder is on the
// loader's path, which that of a Python package is not. If this fails, NVRTC's log says so.
void load_builtins() {
  Dl_info nvrtc{};
  if (dladdr(reinterpret_cast<void*>(&nvrtcVersion), &nvrtc) == 0) return;
  std::filesystem::path path = nvrtc.dli_fname;
  dlopen(path.replace_filename("libnvrtc-builtins.so." + version()).c_str(), RTLD_NOW);
}

struct ProgramDestroyer {
  void operator()(nvrtcProgram program) const noexcept { (void)nvrtcDestroyProgram(&program); }
};

std::string log_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
  std::string log(size, '\0');
  check(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
  return log.substr(0, log.find('\0'));
}

// The newest that this NVRTC knows, of those whose code runs on `architecture`.
int nearest_architecture(int architecture) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> ascending(count);
  check(nvrtcGetSupportedArchs(ascending.data()), "nvrtcGetSupportedArchs");
  const auto newer = std::ranges::upper_bound(ascending, architecture);
  return newer == ascending.begin() ? architecture : *std::prev(newer);
}

std::string cubin_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(nvrtcGetCUBINSize(program, &size), "nvrtcGetCUBINSize");
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()), "nvrtcGetCUBIN");
  return cubin;
}

std::string ptx_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(nvrtcGetPTXSize(program, &size), "nvrtcGetPTXSize");
  std::string ptx(size, '\0');
  check(nvrtcGetPTX(program, ptx.data()), "nvrtcGetPTX");
  return ptx;
}

}  // namespace

std::string compile_kernel(const std::string& source, int architecture) {
  static std::once_flag loaded;
  std::call_once(loaded, load_builtins);
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "generated.cu",
                           static_cast<int>(kEmbeddedNames.size()), kEmbeddedTexts.data(),
                           kEmbeddedNames.data()),
        "nvrtcCreateProgram");
  const std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, ProgramDestroyer> owner(program);

  const int nearest = nearest_architecture(architecture);
  const bool known = nearest == architecture;
  // Only code for that very architecture may have Hopper's own instructions.
  const std::string target =
      fmt::format("{}_{}{}", known ? "sm" : "compute", nearest, architecture == 90 ? "a" : "");
  const std::string target_option = "--gpu-architecture=" + target;
  const std::array options{target_option.c_str(), kLanguage, kNoContraction};
  const nvrtcResult status =
      nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) {
    throw BackendError(fmt::format("nvrtcCompileProgram failed for {}: {}\n{}", target,
                                   nvrtcGetErrorString(status), log_of(program)));
  }
  return known ? cubin_of(program) : ptx_of(program);
}

std::string compilation_key(const std::string& source, int architecture) {
  return fmt::format("NVRTC {} for {} {} {}\n{}{}", version(), architecture, kLanguage,
                     kNoContraction, source, fmt::join(kEmbeddedTexts, ""));
}

}  // namespace reprise::ops
