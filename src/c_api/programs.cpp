#include <fmt/format.h>

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "c_api/handles.h"
#include "c_api/text.h"

namespace reprise::c_api {
namespace {

struct ForeignBody {
  std::vector<Tensor> operator()(std::span<const Tensor> inputs) const {
    detail::check_input_count(inputs.size(), given.input_count);
    std::vector<NewHandle<RepriseTensor>> handles;
    std::vector<const RepriseTensor*> lent;
    handles.reserve(inputs.size());
    lent.reserve(inputs.size());
    for (const Tensor& input : inputs) {
      lent.push_back(handles.emplace_back(input, Tenure::lent).get());
    }
    const NewHandle<RepriseOutputs> outputs({}, Tenure::lent);
    const Callback callback;
    callback.check(given.function(user_data.get(), lent.data(), outputs.get()),
                   "the program's body");
    if (outputs.object().size() != given.output_count) {
      throw InvalidArgument(
          fmt::format("the program's body added {} outputs, but its output_count is {}",
                      outputs.object().size(), given.output_count));
    }
    return std::move(outputs.object());
  }

  RepriseBody given;
  std::shared_ptr<void> user_data;
};

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

RepriseStatus reprise_outputs_add(RepriseOutputs* outputs, const RepriseTensor* tensor) {
  return status_of("reprise_outputs_add",
                   [&] { checked(outputs, "outputs")->push_back(*checked(tensor, "tensor")); });
}

RepriseStatus reprise_record(const RepriseDevice* device, const RepriseBody* body,
                             RepriseProgram** program) {
  return status_of("reprise_record", [&] {
    const RepriseBody given = read_struct<64>(required(body, "body"), "body");
    const ForeignBody foreign{.given = given, .user_data = own(given.user_data, given.release)};
    RepriseProgram** const result = required(program, "program");
    (void)required(given.function, "function");
    const ProgramOptions options{.serial = given.serial != 0,
                                 .max_plans = unless_zero(given.max_plans),
                                 .fixed_body = given.fixed != 0};
    CountedProgram recorded{.program = Program(*checked(device, "device"), foreign, options),
                            .output_count = given.output_count};
    *result = NewHandle<RepriseProgram>(std::move(recorded)).give();
  });
}

RepriseStatus reprise_program_release(RepriseProgram* program) {
  return release("reprise_program_release", program);
}

RepriseStatus reprise_program_run(RepriseProgram* program, const RepriseTensor* const* inputs,
                                  size_t input_count, RepriseTensor** outputs,
                                  size_t output_count) {
  return status_of("reprise_program_run", [&] {
    const auto step = checked(program, "program");
    if (output_count != step->output_count) {
      throw InvalidArgument(fmt::format("output_count is {}, but that of the program's body is {}",
                                        output_count, step->output_count));
    }
    // Nothing may fail once the step has run, or the caller would take it twice.
    const std::span places = elements(outputs, output_count, "outputs");
    std::vector<NewHandle<RepriseTensor>> handles(output_count);

    std::vector<Tensor> results = step->program.run(tensors_of(inputs, input_count, "inputs"));
    for (std::size_t index = 0; index < output_count; ++index) {
      handles[index].object() = std::move(results[index]);
      places[index] = handles[index].give();
    }
  });
}

RepriseStatus reprise_program_run_into(RepriseProgram* program, const RepriseTensor* const* inputs,
                                       size_t input_count, const RepriseTensor* const* outputs,
                                       size_t output_count) {
  return status_of("reprise_program_run_into", [&] {
    checked(program, "program")
        ->program.run_into(tensors_of(inputs, input_count, "inputs"),
                           tensors_of(outputs, output_count, "outputs"));
  });
}

RepriseStatus reprise_program_plan(RepriseProgram* program, const RepriseTensor* const* inputs,
                                   size_t input_count, size_t* arena_bytes, char** text) {
  return status_of("reprise_program_plan", [&] {
    const Plan plan =
        checked(program, "program")->program.plan(tensors_of(inputs, input_count, "inputs"));
    if (text != nullptr) *text = new_text(plan.text());
    give(arena_bytes, plan.arena_bytes());
  });
}

RepriseStatus reprise_program_recheck(RepriseProgram* program) {
  return status_of("reprise_program_recheck",
                   [&] { checked(program, "program")->program.recheck(); });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace reprise::c_api
