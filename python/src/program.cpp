// What calls back into Python: the bodies of programs, closures, and custom ops.

#include "program.h"

#include <nanobind/stl/set.h>
#include <nanobind/typing.h>

#include <string>
#include <utility>

#include "bindings.h"
#include "reprise/custom_op.h"
#include "reprise/error.h"

REPRISE_DESTROY_WITHOUT_GIL(reprise::python::PythonProgram)
REPRISE_DESTROY_WITHOUT_GIL(reprise::Plan)
REPRISE_DESTROY_WITHOUT_GIL(reprise::BackwardArguments)

namespace reprise::python {
namespace {

using Arguments = nb::typed<nb::sequence, nb::any>;

// While it lives, this thread runs the body of a program. One that is called meanwhile adds its
// nodes to the same step.
class Recorder {
 public:
  explicit Recorder(const PythonProgram& program) : program_(&program) { innermost() = this; }
  ~Recorder() { innermost() = outer_; }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  // The program whose step this thread records, if any.
  static const PythonProgram* outermost() {
    const Recorder* own = innermost();
    while (own != nullptr && own->outer_ != nullptr) own = own->outer_;
    return own == nullptr ? nullptr : own->program_;
  }

  static void leave_out(nb::handle closure) {
    for (const Recorder* own = innermost(); own != nullptr; own = own->outer_) {
      if (own->program_->watch) own->program_->watch->leave_out(closure);
    }
  }

 private:
  static const Recorder*& innermost() {
    thread_local const Recorder* recorder = nullptr;
    return recorder;
  }

  const PythonProgram* program_;
  const Recorder* outer_ = innermost();
};

// The tensors in what a Python function returned: None, a tensor, or a tuple or list of tensors. In
// those, None stands for an undefined one where `allow_none`.
std::vector<Tensor> tensors_in(nb::handle result, const std::string& function, bool allow_none) {
  if (result.is_none()) return {};
  const bool several = nb::isinstance<nb::tuple>(result) || nb::isinstance<nb::list>(result);
  std::vector<Tensor> tensors;
  for (const nb::handle item : several ? nb::tuple(result) : nb::make_tuple(result)) {
    if (nb::isinstance<Tensor>(item)) {
      tensors.push_back(nb::cast<const Tensor&>(item));
    } else if (item.is_none() && allow_none) {
      tensors.emplace_back();
    } else {
      throw nb::type_error((function + " must return a tensor, or a tuple or list of them, not " +
                            nb::inst_name(item).c_str())
                               .c_str());
    }
  }
  return tensors;
}

nb::object call_with(nb::handle function, std::span<const Tensor> tensors) {
  return invoke(function, nb::tuple(nb::cast(std::vector(tensors.begin(), tensors.end()))));
}

void exec(const Device& device, std::string_view name,
          const nb::typed<nb::callable, nb::object(ClosureContext)>& closure,
          const std::vector<Tensor>& reads, const std::vector<Tensor>& writes, bool capturable,
          std::size_t scratch_bytes, double flops, std::string_view arithmetic) {
  if (!capturable || device.id().kind == DeviceKind::cpu) Recorder::leave_out(closure);
  const PythonProgram* const owner = Recorder::outermost();
  const nb::object function =
      owner && owner->watch ? owner->watch->hold(closure) : nb::object(closure);
  const SharedObject shared = owner ? owner->holdings.share(function) : share(function);
  const auto kept = owner ? owner->kept_arrays : std::make_shared<KeptArrays>();
  const Call call;
  const ExecOptions options{.reads = reads,
                            .writes = writes,
                            .capturable = capturable,
                            .scratch_bytes = scratch_bytes,
                            .flops = flops,
                            .arithmetic = std::string(arithmetic)};
  kept->watch({}, {}, [&] {
    device.exec(name, options, closure_of(shared, device, name, call, options, kept), call);
  });
}

void bind_closures(nb::module_& module, nb::class_<Device>& device) {
  bind_context(module);
  device.def("exec", &exec, "name"_a, "closure"_a, nb::kw_only(), "reads"_a = nb::tuple(),
             "writes"_a = nb::tuple(), "capturable"_a = ExecOptions().capturable,
             "scratch_bytes"_a = ExecOptions().scratch_bytes, "flops"_a = ExecOptions().flops,
             "arithmetic"_a = ExecOptions().arithmetic,
             R"(Calls `closure` now or, while this thread records, makes it a node of the step.

It touches no device memory but `reads`, `writes` and its scratch. A capturable closure only
enqueues on its context's stream, and the same work each time: on a GPU it is called only to build
replays. Any other is called again at every step.

`flops` gives it a bound in a profile, at a GPU's rate for `arithmetic`: "float32", "tf32",
"bfloat16" or "float16".)");
}

std::vector<Tensor> python_custom_op(std::string_view name, const std::vector<Tensor>& inputs,
                                     const nb::callable& forward, const nb::callable& backward) {
  const SharedObject shared = share(backward);
  const Call call;
  return custom_op(
      name, inputs,
      [&forward](std::span<const Tensor> operands) {
        const HeldGil gil;
        return tensors_in(call_with(forward, operands), "a custom op's forward", false);
      },
      [shared](const BackwardArguments& arguments) {
        const HeldGil gil;
        return tensors_in(invoke(*shared, nb::make_tuple(BackwardArguments(arguments))),
                          "a custom op's backward", true);
      },
      call);
}

void bind_custom_op(nb::module_& module) {
  nb::class_<BackwardArguments>(module, "BackwardArguments",
                                "One call of a custom op, as its gradient sees it.")
      .def_prop_ro("inputs", [](const BackwardArguments& self) { return self.inputs; })
      .def_prop_ro("outputs", [](const BackwardArguments& self) { return self.outputs; })
      .def_prop_ro(
          "output_gradients",
          [](const BackwardArguments& self) {
            nb::typed<nb::list, nb::any> gradients;
            for (const Tensor& gradient : self.output_gradients) {
              gradients.append(or_none(gradient));
            }
            return gradients;
          },
          "A dense tensor for each floating output, and None for any other. Do not write them.")
      .def_ro("wanted", &BackwardArguments::wanted);
  module.def(
      "custom_op", &python_custom_op, "name"_a, "inputs"_a, "forward"_a, "backward"_a,
      nb::sig("def custom_op(name: str, inputs: collections.abc.Sequence[Tensor], forward: "
              "collections.abc.Callable[..., Tensor | collections.abc.Sequence[Tensor]], "
              "backward: collections.abc.Callable[[BackwardArguments], Tensor | "
              "collections.abc.Sequence[Tensor | None]]) -> list[Tensor]"),
      "The outputs of `forward(*inputs)`, for which `backward` gives each input's gradient.");
}

void bind_plan(nb::module_& module) {
  nb::enum_<Pass> passes(module, "Pass",
                         "A way in which a recorded step is made faster or smaller.");
  for (const Pass pass : all_passes()) passes.value(std::string(to_string(pass)).c_str(), pass);
  module.def("all_passes", &all_passes);

  nb::class_<Plan>(module, "Plan", "The order, streams and memory of a step for one set of shapes.")
      .def_prop_ro("node_count", &Plan::node_count)
      .def_prop_ro("arena_bytes", &Plan::arena_bytes,
                   "The size of the one block that holds all intermediates and workspaces.")
      .def_prop_ro("live_peak_bytes", &Plan::live_peak_bytes)
      .def_prop_ro("carried_bytes", &Plan::carried_bytes)
      .def("text", &Plan::text, "A listing of the nodes and buffers.")
      .def("dot", &Plan::dot, "The nodes and their dependences, for Graphviz.")
      .def("__str__", &Plan::text);
}

}  // namespace

PythonProgram::PythonProgram(const Device& target, nb::handle function,
                             const ProgramOptions& options)
    : device(target),
      body(holdings.share(function)),
      program(
          target, [this](std::span<const Tensor> inputs) { return run_body(inputs); }, options) {
  if (!options.fixed_body) watch.emplace(holdings, function);
}

ProgramForms::Inputs PythonProgram::begin_call(nb::handle arguments) {
  if (watch && watch->has_changed()) program.recheck();
  return forms_.take_arguments(arguments);
}

std::vector<Tensor> PythonProgram::run_body(std::span<const Tensor> inputs) {
  const HeldGil gil;
  const Recorder recording(*this);
  if (watch) watch->before_body();
  const nb::object result = invoke(*body, forms_.arguments_of(inputs));
  if (watch && watch->after_body()) program.recheck();
  return forms_.take_result(result, inputs.size());
}

std::vector<Tensor> PythonProgram::run(nb::handle arguments) {
  const ProgramForms::Inputs inputs = begin_call(arguments);
  std::vector<Tensor> results;
  const ReleasedGil released;
  kept_arrays->watch(inputs.tensors, {}, [&] { results = program.run(inputs.tensors); });
  return results;
}

nb::object PythonProgram::call(nb::handle arguments) {
  return forms_.result_of(run(arguments));
}

void bind_program(nb::module_& module, nb::class_<Device>& device) {
  bind_closures(module, device);
  bind_custom_op(module);
  bind_plan(module);

  module.attr("_Result") = nb::type_var("_Result", "covariant"_a = true);
  nb::class_<PythonProgram>(
      module, "Program", collectable<PythonProgram>(), nb::is_generic(),
      nb::sig("class Program(typing.Generic[_Result])"),
      "A step that is recorded for each set of input shapes, and then replayed.")
      .def(
          "__call__", [](PythonProgram& self, const nb::args& inputs) { return self.call(inputs); },
          nb::sig("def __call__(self, *inputs: Tensor | dict[str, typing.Any] | "
                  "collections.abc.Sequence[typing.Any] | None) -> _Result"),
          "Runs a step, without waiting for the device, and returns what the body does.")
      .def(
          "run", [](PythonProgram& self, const Arguments& inputs) { return self.run(inputs); },
          "inputs"_a, "Runs a step, and returns all its results as a list.")
      .def(
          "run_into",
          [](PythonProgram& self, const Arguments& arguments, const std::vector<Tensor>& outputs) {
            const ProgramForms::Inputs inputs = self.begin_call(arguments);
            const ReleasedGil released;
            self.kept_arrays->watch(inputs.tensors, outputs,
                                    [&] { self.program.run_into(inputs.tensors, outputs); });
          },
          "inputs"_a, "outputs"_a,
          "Runs a step that writes its results into `outputs`, which have the results' layouts.")
      .def(
          "plan",
          [](PythonProgram& self, const Arguments& arguments) {
            const ProgramForms::Inputs inputs = self.begin_call(arguments);
            const ReleasedGil released;
            return self.program.plan(inputs.tensors);
          },
          "inputs"_a, "Records and plans the step for such inputs. Nothing runs.")
      .def(
          "recheck", [](PythonProgram& self) { self.program.recheck(); },
          "Has the next call run the body, after a change that the program cannot see by itself.")
      .def_prop_ro("__wrapped__", [](const PythonProgram& self) { return *self.body; })
      .def(
          "kept",
          [](const PythonProgram& self, std::string_view name) { return self.program.kept(name); },
          "name"_a, WithoutGil(), "The value that the latest step passed to `keep` under `name`.");
  module.def(
      "keep", [](std::string_view name, const Tensor& tensor) { keep(name, tensor, Call()); },
      "name"_a, "tensor"_a,
      "Makes a value an output of the step being recorded: see `Program.kept`.");
  module.def(
      "_check_not_rebound",
      [](std::string_view variable, const std::vector<Tensor>& before,
         const std::vector<Tensor>& after) { detail::check_not_rebound(variable, before, after); },
      WithoutGil());

  const std::string options =
      "*, serial: bool = ..., without: collections.abc.Iterable[Pass] = (), "
      "autocast: DType | None = None, max_plans: int | None = None, "
      "memory_budget_bytes: int | None = None, fixed_body: bool = ...";
  const std::string body_type = "collections.abc.Callable[..., _Result]";
  const std::string with_body =
      "def record(self, body: " + body_type + ", " + options + ") -> Program[_Result]";
  const std::string as_decorator = "def record(self, " + options +
                                   ") -> collections.abc.Callable[[" + body_type +
                                   "], Program[_Result]]";
  device.def(
      "record",
      [](const Device& self, const nb::callable& body, bool serial, const std::set<Pass>& without,
         std::optional<DType> autocast, std::optional<std::size_t> max_plans,
         std::optional<std::size_t> memory_budget_bytes, bool fixed_body) {
        return new PythonProgram(self, body,
                                 {.serial = serial,
                                  .without = without,
                                  .autocast = autocast,
                                  .max_plans = max_plans,
                                  .memory_budget_bytes = memory_budget_bytes,
                                  .fixed_body = fixed_body});
      },
      "body"_a, nb::kw_only(), "serial"_a = ProgramOptions().serial, "without"_a = nb::tuple(),
      "autocast"_a = nb::none(), "max_plans"_a = nb::none(), "memory_budget_bytes"_a = nb::none(),
      "fixed_body"_a = ProgramOptions().fixed_body, nb::rv_policy::take_ownership,
      nb::sig(with_body.c_str()),
      R"(A program that records `body` at its first call with each new set of shapes.

`body` takes and returns tensors, None, and tuples, lists and dictionaries of them. It runs again,
without running its ops, when a value that it reads has changed, and now and then besides.)");
  device.def(
      "record",
      [](nb::handle_t<Device> self, const nb::kwargs& keywords) {
        if (keywords.contains("body")) throw nb::next_overload();
        return invoke(nb::getattr(nb::module_::import_("functools"), "partial"),
                      nb::make_tuple(self.attr("record")), keywords);
      },
      nb::sig(as_decorator.c_str()), "A decorator that records with these options.");
}

}  // namespace reprise::python
