#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "execute/plan_cache.h"
#include "execute/sampler.h"
#include "reprise/program.h"

namespace reprise::runtime {

/// A program: its body, its plans and the arena that they share. Any thread may call any member.
class ProgramState {
 public:
  /// Where the body's results go.
  struct Delivery {
    /// The caller's tensors for them. If there are none, they go to tensors of the program.
    std::optional<std::span<const Tensor>> destinations;
    Tensor* single = nullptr;            ///< Receives the one result. More are an error.
    std::vector<Tensor>* all = nullptr;  ///< Receives them all.
  };

  ProgramState(Device device, Program::Body body, const ProgramOptions& options);

  /// Inside another program's body, this issues the ops of its own body into that step.
  void run(std::span<const Tensor> inputs, const Delivery& delivery);

  [[nodiscard]] std::shared_ptr<const graph::Plan> plan(std::span<const Tensor> inputs);
  void recheck() { ++link_->changes; }
  [[nodiscard]] Tensor kept(std::string_view name);

  /// Steps are sampled for as long as the result lives.
  [[nodiscard]] std::shared_ptr<Sampler> attach_sampler(const ProfilerOptions& options);

 private:
  class Turn;

  void launch(std::span<const Tensor> inputs, const Delivery& delivery);
  BoundStep& step_for(std::span<const Tensor> inputs, PlanCache::Use use);
  void publish_kept();
  void check_tensors(std::string_view role, std::span<const Tensor> tensors) const;

  Device device_;
  Program::Body body_;
  ProgramOptions options_;
  std::shared_ptr<ProgramLink> link_ = std::make_shared<ProgramLink>();

  std::recursive_mutex mutex_;
  bool busy_ = false;
  PlanCache plans_{device_, body_, options_, link_};
  Reservation arena_;
  std::weak_ptr<Sampler> sampler_;
  std::vector<Kept> kept_;
  // Reused by every call, so that a steady step allocates nothing on the host either.
  std::vector<InputSpec> specs_;
  std::vector<Tensor> outputs_;  // Between calls, what the latest step kept.
};

}  // namespace reprise::runtime
