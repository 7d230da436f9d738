#include "execute/program_state.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "backends/forks.h"
#include "base/text.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "device/step_lock.h"
#include "execute/step_validity.h"
#include "reprise/error.h"
#include "tensor/gradient_mode.h"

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
  std::vector<Tensor> constants;
  if (!gradients_enabled()) {
    constants.resize(results.size());
    std::ranges::transform(results, constants.begin(), as_constant);
    results = constants;
  }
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
  if (options.max_plans == 0U) {
    throw InvalidArgument("ProgramOptions::max_plans must be at least 1");
  }
}

void ProgramState::run(std::span<const Tensor> inputs, const Delivery& delivery) {
  if (Recording* const outer = Recording::current(); outer != nullptr && !delivery.destinations) {
    const Turn turn(*this);
    const std::vector<Tensor> results = outer->run_body(body_, inputs, options_, link_);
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
    step_for(inputs, PlanCache::Use::call);
  }
  // A closure that runs a program holds the stream first, so everyone must lock in that order.
  const StepLock lock(device_);
  const Turn turn(*this);
  launch(inputs, delivery);
}

void ProgramState::launch(std::span<const Tensor> inputs, const Delivery& delivery) {
  const std::span<const Tensor> destinations =
      delivery.destinations.value_or(std::span<const Tensor>());
  check_tensors("output", destinations);
  BoundStep& step = step_for(inputs, PlanCache::Use::launch);
  const PreparedStep& prepared = step.prepared();
  // The ranks of a job throw together, when they meet.
  if (!prepared.rendezvous.attend) device_.impl().error_flag().check_before_step();
  for (const auto& precondition : prepared.boundary.preconditions) precondition();
  const std::size_t result_count = prepared.boundary.result_count();
  check_delivery(delivery, result_count);
  check_valid(prepared, inputs);

  if (arena_.size_bytes() < prepared.plan->arena_bytes) {
    // The old arena goes back to its allocator first, so that the two are never held together.
    if (std::exchange(arena_, {}).size_bytes() > 0) device_.release_idle_memory();
    arena_ = device_.reserve(prepared.plan->arena_bytes, {.tag = tags::kActivations});
  }
  const std::shared_ptr<Sampler> sampler = sampler_.lock();
  Probe* const probe = sampler ? sampler->begin_step(prepared, plans_.size()) : nullptr;
  bool launched = false;
  try {
    step.run(inputs, destinations, arena_.bytes().data(), probe, outputs_, launched);
    plans_.note_launch();
    revalidate(prepared, inputs, destinations);
    kept_ = prepared.boundary.kept;
    deliver(delivery, std::span(outputs_).first(result_count));
    outputs_.erase(outputs_.begin(), outputs_.begin() + static_cast<std::ptrdiff_t>(result_count));
    publish_kept();
    if (sampler) sampler->end_step();
  } catch (...) {
    // Even if all of the step was enqueued: the caller cannot tell, and would take it twice.
    if (launched) {
      outputs_.clear();
      invalidate(Failure("a step"), prepared, inputs, destinations);
    }
    throw;
  }
}

std::shared_ptr<const graph::Plan> ProgramState::plan(std::span<const Tensor> inputs) {
  RecordingMark::refuse("planning a program");
  const Turn turn(*this);
  return step_for(inputs, PlanCache::Use::plan).prepared().plan;
}

void ProgramState::publish_kept() {
  const auto clear = [](ProgramLink& program) {
    const std::scoped_lock lock(program.mutex);
    program.kept.clear();
  };
  clear(*link_);
  for (const Kept& kept : kept_) {
    if (kept.inner) clear(*kept.inner);
  }
  for (std::size_t index = 0; index < kept_.size(); ++index) {
    const auto& [name, inner] = kept_[index];
    if (!inner) continue;
    const std::scoped_lock lock(inner->mutex);
    inner->kept.emplace_back(name, outputs_[index]);
  }
}

Tensor ProgramState::kept(std::string_view name) {
  if (const Recording* const outer = Recording::current()) {
    if (Tensor value = outer->kept(*link_, name); value.defined()) return value;
  }
  RecordingMark::refuse("reading a kept tensor");
  const Turn turn(*this);
  const std::scoped_lock lock(link_->mutex);
  auto values = link_->kept;
  // Its own names come before those of the programs inside it.
  for (const bool inner : {false, true}) {
    for (std::size_t index = 0; link_->kept.empty() && index < outputs_.size(); ++index) {
      if ((kept_[index].inner != nullptr) != inner) continue;
      values.emplace_back(kept_[index].name, outputs_[index]);
    }
  }
  std::vector<std::string> others;
  for (const auto& [own, value] : values) {
    if (*own == name) return value;
    others.push_back(quote(*own));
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

BoundStep& ProgramState::step_for(std::span<const Tensor> inputs, PlanCache::Use use) {
  claim_for_process(device_.id().kind);
  check_tensors("input", inputs);
  specs_.clear();
  for (const Tensor& input : inputs) specs_.push_back(InputSpec::of(input));
  return plans_.step_for(specs_, use);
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
