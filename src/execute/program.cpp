#include "reprise/program.h"

#include <fmt/format.h>

#include <algorithm>

#include "execute/program_state.h"
#include "graph/plan/printing.h"
#include "record/issue.h"
#include "reprise/error.h"

namespace reprise {

std::size_t Plan::node_count() const {
  return impl_->graph.nodes.size();
}

std::size_t Plan::arena_bytes() const {
  return impl_->arena_bytes;
}

std::size_t Plan::live_peak_bytes() const {
  return impl_->live_peak_bytes;
}

std::size_t Plan::carried_bytes() const {
  std::size_t bytes = 0;
  for (const graph::Buffer& buffer : impl_->graph.buffers) {
    if (buffer.carried_cast) bytes += buffer.bytes;
  }
  return bytes;
}

std::string Plan::text() const {
  return graph::to_text(*impl_);
}

std::string Plan::dot() const {
  return graph::to_dot(*impl_);
}

Program::Program(const Device& device, Body body, const ProgramOptions& options)
    : impl_(std::make_unique<runtime::ProgramState>(device, std::move(body), options)) {}

Program::~Program() = default;
Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;

// NOLINTBEGIN(readability-make-member-function-const): they change the state behind `impl`.
Tensor Program::call(std::span<const Tensor> inputs) {
  Tensor result;
  impl().run(inputs, {.single = &result});
  return result;
}

std::vector<Tensor> Program::run(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> results;
  impl().run(inputs, {.all = &results});
  return results;
}

void Program::run_into(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  impl().run(inputs, {.destinations = outputs});
}

Plan Program::plan(const std::vector<Tensor>& inputs) {
  return Plan(impl().plan(inputs));
}

void Program::recheck() {
  impl().recheck();
}
// NOLINTEND(readability-make-member-function-const)

Tensor Program::kept(std::string_view name) const {
  return impl().kept(name);
}

runtime::ProgramState& Program::impl() const {
  if (!impl_) throw InvalidState("this Program was moved from");
  return *impl_;
}

void keep(std::string_view name, const Tensor& tensor, SourceLine where) {
  const runtime::Call call("keep", {tensor}, where);
  if (runtime::Recording* const recording = runtime::Recording::current()) {
    call.guard([&] { recording->keep(name, tensor, where); });
  }
}

void detail::check_not_rebound(std::string_view variable, std::span<const Tensor> before,
                               std::span<const Tensor> after) {
  using runtime::TensorAccess;
  const runtime::Recording* const recording = runtime::Recording::current();
  const auto was_used = [&](const Tensor& tensor) {
    return TensorAccess::storage(tensor)->has_memory() && recording->first_use(tensor);
  };
  if (recording == nullptr || std::ranges::none_of(before, was_used)) return;
  for (const Tensor& tensor : after) {
    const runtime::Storage& storage = *TensorAccess::storage(tensor);
    if (storage.has_memory()) continue;
    throw InvalidState(fmt::format(
        "the program's body reads {0} and then sets it to {1}, which no replay would do: write "
        "the old tensor in place, as with assign({0}, value), or pass it in and return the new one",
        variable, describe("tensor", storage.label())));
  }
}

void detail::check_input_count(std::size_t given, std::size_t expected) {
  if (given == expected) return;
  throw InvalidArgument(
      fmt::format("the program's body takes {} inputs, but {} were given", expected, given));
}

}  // namespace reprise
