// This program is its own NVTX tool, through the hook that NVTX has for tools that are linked in.

#define NVTX_NO_IMPL
#include <gmock/gmock.h>
#include <nvtx3/nvToolsExt.h>

#include <string>
#include <string_view>
#include <vector>

#include "reprise/device.h"
#include "reprise/profiler.h"

namespace reprise::test {
namespace {

struct Watch {
  bool on = false;
  std::vector<std::string> open;
  std::vector<std::string> paths;  // Of each range of Reprise's domain, within those around it.
};

Watch& watch() {
  thread_local Watch ranges;
  return ranges;
}

nvtxDomainHandle_t create_domain(const char* name) {
  static int own = 0;
  return std::string_view(name) == "Reprise" ? reinterpret_cast<nvtxDomainHandle_t>(&own) : nullptr;
}

int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  Watch& ranges = watch();
  if (!ranges.on || domain == nullptr) return 0;
  const std::string outer = ranges.open.empty() ? "" : ranges.open.back() + " > ";
  ranges.paths.push_back(ranges.open.emplace_back(outer + attributes->message.ascii));
  return 0;
}

int pop(nvtxDomainHandle_t domain) {
  if (watch().on && domain != nullptr) watch().open.pop_back();
  return 0;
}

int attach(NvtxGetExportTableFunc_t tables) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(tables(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

TEST(Nvtx, RangesNameEagerWorkStepsAndNodes) {
  const Device device = Device::open("cpu");
  const auto work = [&] {
    const Scope scope("block");
    device.exec("mine", {}, [](Context& /*context*/) {});
  };
  Program program = device.record(work);
  const Profiler profiler(program, {.warm_up = 1});
  watch().on = true;
  work();
  program();
  program();
  watch().on = false;
  EXPECT_THAT(watch().paths,
              testing::ElementsAre("block/mine", "step", "step > block/mine", "step, timed alone",
                                   "step, timed alone > block/mine"));
  EXPECT_THAT(watch().open, testing::IsEmpty());
}

}  // namespace
}  // namespace reprise::test

extern "C" {
// NOLINTNEXTLINE(*-identifier-naming, *-non-const-global-variables, *-internal-linkage): NVTX's.
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = reprise::test::attach;
}
