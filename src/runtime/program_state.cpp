#include "runtime/program_state.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "device/alarm.h"
#include "device/device_state.h"
#include "device/forks.h"
#include "reprise/error.h"
#include "runtime/validity.h"

namespace reprise::runtime {
namespace {

void check_delivery(const ProgramState::Delivery& delivery, std::size_t result_count) {
  if (delivery.single != nullptr && result_count > 1) {
    throw InvalidArgument(fmt::format(
        "the program's body returns {} tensors: call Program::run to get them", result_count));
  }
  if (delivery.destinations && delivery.destinations->size() != result_count) {
    throw InvalidArgument(
        fmt::format("the program's body returns {} tensors, but {} outputs were given",
                    result_count, delivery.destinations->size()));
  }
}

void deliver(const ProgramState::Delivery& delivery, std::span<const Tensor> results) {
  if (delivery.single != nullptr && !results.empty()) *delivery.single = results.front();
  if (delivery.all != nullptr) delivery.all->assign(results.begin(), results.end());
}

}  // namespace

// One thread's use of the program. The mutex is recursive only so that a closure which calls its
// own program gets an error and not a deadlock.
class ProgramState::Turn {
 public:
  explicit Turn(ProgramState& program) : lock_(program.mutex_), busy_(program.busy_) {
    if (busy_) throw InvalidState("a program cannot be used from inside its own step");
    busy_ = true;
  }
  ~Turn() { busy_ = false; }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  Turn(Turn&&) = delete;
  Turn& operator=(Turn&&) = delete;

 private:
  std::scoped_lock<std::recursive_mutex> lock_;
  bool& busy_;
};

ProgramState::ProgramState(Device device, Program::Body body, const ProgramOptions& options)
    : device_(std::move(device)), body_(std::move(body)), options_(options) {
  if (!body_) throw InvalidArgument("a program needs a body, but the function is empty");
  if (options.max_plans == 0) throw InvalidArgument("ProgramOptions::max_plans must be at least 1");
}

void ProgramState::run(std::span<const Tensor> inputs, const Delivery& delivery) {
  if (Recording::current() != nullptr && !delivery.destinations) {
    const Turn turn(*this);
    const std::vector<Tensor> results = body_(inputs);
    check_delivery(delivery, results.size());
    deliver(delivery, results);
    return;
  }
  RecordingMark::refuse("running a program");
  if (device_.impl().plan_only()) {
    throw InvalidState("a program cannot run on a device opened as plan_only: call Program::plan");
  }
  {
    // Recording is slow, and need not hold up other threads' work on the device.
    const Turn turn(*this);
    step_for(inputs);
  }
  // A closure that runs a program holds the stream first, so everyone must lock in that order.
  const std::scoped_lock lock(device_.compute_stream().impl()->launch_mutex());
  const Turn turn(*this);
  launch(inputs, delivery);
}

void ProgramState::launch(std::span<const Tensor> inputs, const Delivery& delivery) {
  const std::span<const Tensor> destinations =
      delivery.destinations.value_or(std::span<const Tensor>());
  check_tensors("output", destinations);
  device_.impl().alarm().check();
  BoundStep& step = step_for(inputs);
  const PreparedStep& prepared = step.prepared();
  const std::size_t result_count = prepared.boundary.result_count();
  check_delivery(delivery, result_count);
  check_valid(prepared, inputs);

  if (arena_.size_bytes() < prepared.plan->arena_bytes) {
    // The old arena goes back to its allocator first, so that the two are never held together.
    if (std::exchange(arena_, {}).size_bytes() > 0) device_.release_idle_memory();
    arena_ = device_.reserve(prepared.plan->arena_bytes, {.tag = tags::kActivations});
  }
  const std::shared_ptr<Sampler> sampler = sampler_.lock();
  Probe* const probe = sampler ? sampler->begin_step(prepared) : nullptr;
  bool launched = false;
  try {
    step.run(inputs, destinations, arena_.bytes().data(), probe, outputs_, launched);
    revalidate(prepared, inputs, destinations);
    kept_names_ = prepared.boundary.kept_names;
    deliver(delivery, std::span(outputs_).first(result_count));
    outputs_.erase(outputs_.begin(), outputs_.begin() + static_cast<std::ptrdiff_t>(result_count));
    if (sampler) sampler->end_step();
  } catch (...) {
    // Even if all of the step was enqueued: the caller cannot tell, and would take it twice.
    if (launched) {
      outputs_.clear();
      Failure("a step").invalidate(prepared, inputs, destinations);
    }
    throw;
  }
}

std::shared_ptr<const graph::Plan> ProgramState::plan(std::span<const Tensor> inputs) {
  RecordingMark::refuse("planning a program");
  const Turn turn(*this);
  return step_for(inputs).prepared().plan;
}

Tensor ProgramState::kept(std::string_view name) {
  RecordingMark::refuse("reading a kept tensor");
  const Turn turn(*this);
  std::vector<std::string> others;
  for (std::size_t index = 0; index < outputs_.size(); ++index) {
    if (kept_names_[index] == name) return outputs_[index];
    others.push_back(quote(kept_names_[index]));
  }
  const std::string found = others.empty() ? "no step has run that kept anything"
                                           : fmt::format("it kept {}", fmt::join(others, ", "));
  throw InvalidState(fmt::format(
      "{} was not kept by the program's latest step ({}): pass it to keep() in the body",
      quote(name), found));
}

std::shared_ptr<Sampler> ProgramState::attach_sampler(const ProfilerOptions& options) {
  const Turn turn(*this);
  if (!sampler_.expired()) throw InvalidState("the program already has a profiler");
  auto sampler = std::make_shared<Sampler>(device_, options);
  sampler_ = sampler;
  return sampler;
}

BoundStep& ProgramState::step_for(std::span<const Tensor> inputs) {
  claim_for_process(device_.id().kind);
  check_tensors("input", inputs);
  forms_.clear();
  for (const Tensor& input : inputs) forms_.push_back(InputForm::of(input));
  const auto found = std::ranges::find_if(
      steps_, [this](const BoundStep& step) { return step.prepared().forms == forms_; });
  if (found != steps_.end()) {
    steps_.splice(steps_.begin(), steps_, found);
  } else {
    steps_.emplace_front(device_, prepare_step(device_, body_, forms_, options_));
    if (steps_.size() > options_.max_plans) steps_.pop_back();
  }
  return steps_.front();
}

void ProgramState::check_tensors(std::string_view role, std::span<const Tensor> tensors) const {
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    try {
      const Device& device = tensors[index].device();
      if (device != device_) {
        throw InvalidArgument(
            fmt::format("the program runs on {}, but this is on {}: copy it with Tensor::to",
                        to_string(device_.id()), describe_other(device, device_)));
      }
      (void)TensorAccess::address(tensors[index]);
    } catch (...) {
      rethrow_within(fmt::format("{} {} of the program", role, index));
    }
  }
}

}  // namespace reprise::runtime
