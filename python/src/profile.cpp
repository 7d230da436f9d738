#include "reprise/profile.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include <utility>
#include <variant>

#include "bindings.h"
#include "program.h"
#include "reprise/profiler.h"
#include "stages.h"

namespace reprise::python {
namespace {

struct PythonProfiler {
  Device device;
  Profiler profiler;
};

}  // namespace
}  // namespace reprise::python

REPRISE_DESTROY_WITHOUT_GIL(reprise::python::PythonProfiler)

namespace reprise::python {
namespace {

void bind_times(nb::module_& module) {
  nb::enum_<View>(module, "View", "A step is timed one node at a time, or with its overlap.")
      .value("alone", View::alone)
      .value("as_run", View::as_run);
  nb::class_<Timing>(module, "Timing", "The readings of a node or a step, in microseconds.")
      .def_ro("calls", &Timing::calls)
      .def_ro("median", &Timing::median)
      .def_ro("p95", &Timing::p95)
      .def_ro("spread", &Timing::spread, "From the first quartile to the third.");
  nb::class_<Timings>(module, "Timings", "A timing for each view.")
      .def_ro("alone", &Timings::alone)
      .def_ro("as_run", &Timings::as_run);
  nb::class_<Interval>(module, "Interval", "A part of the typical step, in microseconds.")
      .def_ro("start", &Interval::start)
      .def_ro("end", &Interval::end);
}

void bind_nodes(nb::module_& module) {
  nb::class_<FusedOp>(module, "FusedOp", "An op that a pass fused into another's node.")
      .def_ro("name", &FusedOp::name)
      .def_ro("op", &FusedOp::op)
      .def_ro("source", &FusedOp::source);
  nb::class_<KernelProfile>(module, "KernelProfile", "A kernel, copy or fill that CUPTI saw.")
      .def_ro("name", &KernelProfile::name)
      .def_ro("median", &KernelProfile::median);
  nb::class_<NodeProfile>(module, "NodeProfile", "One node of a profile.")
      .def_ro("name", &NodeProfile::name)
      .def_ro("op", &NodeProfile::op)
      .def_ro("phase", &NodeProfile::phase)
      .def_ro("source", &NodeProfile::source)
      .def_ro("fused", &NodeProfile::fused)
      .def_ro("forward", &NodeProfile::forward)
      .def_ro("reads", &NodeProfile::reads)
      .def_ro("writes", &NodeProfile::writes)
      .def_ro("slow_path", &NodeProfile::slow_path,
              "Empty, unless it runs a fallback that is known to be slow. Then this is the reason.")
      .def_ro("segment", &NodeProfile::segment)
      .def_ro("lane", &NodeProfile::lane)
      .def_ro("predecessors", &NodeProfile::predecessors)
      .def_ro("flops", &NodeProfile::flops)
      .def_ro("bytes", &NodeProfile::bytes)
      .def_ro("arithmetic", &NodeProfile::arithmetic)
      .def_ro("time", &NodeProfile::time)
      .def_ro("typical", &NodeProfile::typical)
      .def_ro("kernels", &NodeProfile::kernels)
      .def_ro("kernel_time", &NodeProfile::kernel_time)
      .def("__repr__", [](const NodeProfile& self) {
        return "<NodeProfile " + self.name + " (" + self.source + ")>";
      });
  nb::class_<Ceilings>(module, "Ceilings", "The most that the device was measured to do.")
      .def_ro("bytes_per_second", &Ceilings::bytes_per_second)
      .def_ro("flops_per_second", &Ceilings::flops_per_second);
  nb::class_<BufferProfile>(module, "BufferProfile", "A temporary, and its place in the arena.")
      .def_ro("name", &BufferProfile::name)
      .def_ro("bytes", &BufferProfile::bytes)
      .def_ro("offset_bytes", &BufferProfile::offset_bytes)
      .def_ro("first_node", &BufferProfile::first_node)
      .def_ro("last_node", &BufferProfile::last_node);
  nb::class_<MemoryProfile>(module, "MemoryProfile", "The memory of a step.")
      .def_ro("arena_bytes", &MemoryProfile::arena_bytes)
      .def_ro("external_bytes", &MemoryProfile::external_bytes)
      .def_ro("temporaries", &MemoryProfile::temporaries);
}

// In a frame, the page's styles and scripts do not meet the notebook's.
nb::str framed_page(const Profile& profile) {
  std::string page;
  {
    const ReleasedGil released;
    page = profile.render({.format = ReportFormat::html});
  }
  return nb::str(R"(<iframe title="Reprise profile" sandbox="allow-scripts" )"
                 R"(style="width: 100%; height: 80vh; border: 0" srcdoc="{}"></iframe>)")
      .format(invoke(nb::module_::import_("html").attr("escape"), nb::make_tuple(page)));
}

void bind_reports(nb::module_& module) {
  nb::enum_<ReportFormat>(module, "ReportFormat")
      .value("table", ReportFormat::table)
      .value("csv", ReportFormat::csv)
      .value("json", ReportFormat::json)
      .value("html", ReportFormat::html)
      .value("trace", ReportFormat::trace)
      .value("dot", ReportFormat::dot);
  nb::enum_<GroupBy>(module, "GroupBy", "What each row of a report stands for.")
      .value("node", GroupBy::node)
      .value("op", GroupBy::op)
      .value("scope", GroupBy::scope)
      .value("phase", GroupBy::phase);
  nb::class_<Profile>(module, "Profile", "The times of a step's nodes. A notebook shows its page.")
      .def_ro("device", &Profile::device)
      .def_ro("device_name", &Profile::device_name)
      .def_ro("inputs", &Profile::inputs)
      .def_ro("steps", &Profile::steps)
      .def_ro("step", &Profile::step)
      .def_ro("between_steps", &Profile::between_steps)
      .def_ro("input_wait", &Profile::input_wait)
      .def_ro("launch_gap", &Profile::launch_gap)
      .def_ro("starts_measured", &Profile::starts_measured)
      .def_ro("ceilings", &Profile::ceilings)
      .def_ro("memory", &Profile::memory)
      .def_ro("nodes", &Profile::nodes)
      .def_ro("ranks", &Profile::ranks, "From `Communicator.merge`: every rank of the job.")
      .def_ro("rank", &Profile::rank, "The one of `ranks` that all else here is of.")
      .def_ro("notes", &Profile::notes)
      .def_static("load", &Profile::load, "path"_a, WithoutGil(), "Reads what `save` wrote.")
      .def(
          "render",
          [](const Profile& self, ReportFormat format, GroupBy by, std::optional<std::size_t> top,
             std::optional<View> view, std::optional<std::size_t> columns) {
            return self.render({format, by, top, view, columns});
          },
          "format"_a = ReportOptions().format, nb::kw_only(), "by"_a = ReportOptions().by,
          "top"_a = nb::none(), "view"_a = nb::none(), "columns"_a = nb::none(), WithoutGil(),
          "A report. A format ignores the options that are not for it.")
      .def("table", &Profile::table, "view"_a = nb::none(), WithoutGil())
      .def("json", &Profile::json, WithoutGil(), "Both views, as the profile file has them.")
      .def("save", &Profile::save, "path"_a, WithoutGil(), "Writes the profile file.")
      .def(
          "__repr__", [](const Profile& self) { return self.render(); }, WithoutGil())
      .def("_repr_html_", &framed_page);
}

}  // namespace

void bind_profile(nb::module_& module) {
  bind_times(module);
  bind_nodes(module);
  bind_reports(module);
  const ProfilerOptions defaults;
  nb::class_<PythonProfiler>(module, "Profiler",
                             "Times every node of a program's real steps while it lives.")
      .def(
          "__init__",
          [](PythonProfiler* self, std::variant<const PythonProgram*, const PythonStage*> program,
             std::size_t every, std::size_t warm_up, std::size_t max_samples,
             std::optional<View> view, bool kernels) {
            const ProfilerOptions options{every, warm_up, max_samples, view, kernels};
            if (const auto* const stage = std::get_if<const PythonStage*>(&program)) {
              new (self) PythonProfiler{(*stage)->device, Profiler((*stage)->stage, options)};
              return;
            }
            const PythonProgram& whole = *std::get<const PythonProgram*>(program);
            new (self) PythonProfiler{whole.device, Profiler(whole.program, options)};
          },
          "program"_a, nb::kw_only(), "every"_a = defaults.every, "warm_up"_a = defaults.warm_up,
          "max_samples"_a = defaults.max_samples, "view"_a = nb::none(),
          "kernels"_a = defaults.kernels, WithoutGil(),
          nb::sig("def __init__(self, program: Program[object] | Stage, *, every: int = ..., "
                  "warm_up: int = "
                  "..., max_samples: int = ..., view: View | None = None, kernels: bool = ...) -> "
                  "None"),
          "Times one step in `every`, after the first `warm_up` of each plan.")
      .def(
          "set_enabled",
          [](PythonProfiler& self, bool enabled) { self.profiler.set_enabled(enabled); },
          "enabled"_a, WithoutGil(), "While off, steps run exactly as without a profiler.")
      .def(
          "report",
          [](const PythonProfiler& self) {
            wait_interruptibly(self.device);
            return self.profiler.report();
          },
          WithoutGil(), "One profile of all plans, weighted by their calls. Waits for the device.")
      .def(
          "reports",
          [](const PythonProfiler& self) {
            wait_interruptibly(self.device);
            return self.profiler.reports();
          },
          WithoutGil(), "A profile for each set of input shapes that was timed, most timed first.");
}

}  // namespace reprise::python
