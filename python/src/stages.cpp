#include "stages.h"

#include <nanobind/stl/set.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "bindings.h"
#include "reprise/error.h"

REPRISE_DESTROY_WITHOUT_GIL(reprise::python::PythonStage)

namespace reprise::python {
namespace {

// Python may keep it, and use it on any thread.
class PythonHost {
 public:
  explicit PythonHost(const Host& host) : host_(&host) {}

  [[nodiscard]] const Host& get() const {
    if (host_ == nullptr || std::this_thread::get_id() != thread_) {
      throw InvalidState("a Host serves only inside the body that it was passed to");
    }
    return *host_;
  }

  void expire() { host_ = nullptr; }

 private:
  const Host* host_;
  std::thread::id thread_ = std::this_thread::get_id();
};

struct Expire {
  void operator()(PythonHost* host) const noexcept { host->expire(); }
};

std::pair<std::vector<PythonStage>, std::vector<std::size_t>> plan(
    const Device& device, const nb::typed<nb::callable, nb::object(PythonHost)>& body,
    bool frees_early) {
  const ReleasedGil released;
  const auto with_host = [&](const Host& host) {
    const HeldGil gil;
    const nb::object own = nb::cast(PythonHost(host));
    const std::unique_ptr<PythonHost, Expire> lease(nb::cast<PythonHost*>(own));
    invoke(body, nb::make_tuple(own));
  };
  StagedStep step = plan_in_stages(device, with_host, {}, {.frees_early = frees_early});
  std::vector<PythonStage> stages;
  stages.reserve(step.stages.size());
  for (Stage& stage : step.stages) stages.push_back({device, std::move(stage)});
  return {std::move(stages), std::move(step.block_bytes)};
}

}  // namespace

void bind_stages(nb::module_& module) {
  nb::class_<PythonHost>(
      module, "Host",
      "The framework, as the body of a staged step sees it. Each `take` or `give` "
      "stands for its next memory.")
      .def(
          "take",
          [](const PythonHost& self, const Layout& layout, std::size_t misalignment) {
            return self.get().take(layout, misalignment);
          },
          "layout"_a, "misalignment"_a = 0,
          "A tensor that the host has filled, so many bytes past a multiple of 16.")
      .def(
          "give", [](const PythonHost& self, const Tensor& tensor) { self.get().give(tensor); },
          "tensor"_a, "Has the step leave a tensor without gaps in a memory of the host.")
      .def(
          "holds",
          [](const PythonHost& self, const Tensor& tensor) { return self.get().holds(tensor); },
          "tensor"_a, "Whether a tensor lies in a memory of the host.")
      .def(
          "pause",
          [](const PythonHost& self, const std::vector<std::size_t>& changed) {
            self.get().pause(changed);
          },
          "changed"_a,
          "Ends a part of the step. The host may then write or free the `changed` memories.");
  nb::class_<PythonStage>(module, "Stage", "One launch of a staged step.")
      .def_prop_ro(
          "part", [](const PythonStage& self) { return self.stage.part(); },
          "How many pauses come before it.")
      .def_prop_ro(
          "memories", [](const PythonStage& self) { return self.stage.memories(); },
          "The numbers of the host's memories and of the blocks that it uses.")
      .def_prop_ro("plan", [](const PythonStage& self) { return self.stage.plan(); })
      .def(
          "run",
          [](const PythonStage& self, const std::vector<std::uintptr_t>& addresses) {
            std::vector<void*> pointers(addresses.size());
            std::ranges::transform(addresses, pointers.begin(), [](std::uintptr_t address) {
              return std::bit_cast<void*>(address);
            });
            self.stage.run(pointers);
          },
          "addresses"_a, WithoutGil(), "Enqueues it, with an address for each of `memories`.");
  module.def("plan_in_stages", &plan, "device"_a, "body"_a, nb::kw_only(), "frees_early"_a = true,
             R"(Plans a step for a framework that owns its memory and runs some of it itself.

It returns the stages, and the size of each block. Blocks are numbered after the host's memories.
With `frees_early`, a stage also ends where the host could then free much memory.)");
}

}  // namespace reprise::python
