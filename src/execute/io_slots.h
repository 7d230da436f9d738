#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "execute/replays.h"

namespace reprise::runtime {

/// Connects the tensors of each call to the inputs and outputs of one plan.
class IoSlots final : public Slots {
 public:
  /// `step` outlives this.
  IoSlots(Device device, const PreparedStep& step);

  /// Takes the tensors of one call, and changes none. `destinations`, unless it is empty, receive
  /// the body's results. Throws if the tensors cannot serve.
  void connect(std::span<const Tensor> inputs, std::span<const Tensor> destinations);
  /// Gives each remaining output a tensor of the program that nobody else holds.
  void provide_outputs();

  [[nodiscard]] std::size_t size() const override { return links_.size(); }
  [[nodiscard]] std::byte* address(std::size_t index) const override;
  [[nodiscard]] bool can_stage(std::span<const std::size_t> /*indices*/) const override {
    return true;
  }
  void stage(std::size_t index) override;

  /// Copies staged inputs. It comes before the launch, and notes the writes to come, since a step
  /// that fails may have made some.
  void copy_in(backend::Stream& stream);
  /// Copies staged outputs and written inputs back, and adds all outputs to `results`.
  void copy_out(backend::Stream& stream, std::vector<Tensor>& results);
  /// Lets go of the call's tensors.
  void disconnect() noexcept;

 private:
  struct Link {
    const IoSlot* slot = nullptr;
    bool written = false;
    bool is_leaf = false;  // An input from `track_gradient`.
    Tensor tensor;         // During a call.
    bool staged_now = false;
    bool staged_always = false;
    Reservation staging;
    // For an output: memory that is lent as a result again once the caller has dropped it.
    std::vector<Tensor> spares;
  };

  struct Range {
    std::span<std::byte> memory;
    const Link* link;
  };

  void connect_result(Link& link);
  void connect_destination(Link& link, const Tensor& destination);
  void stage_now(Link& link);
  void check_no_aliasing();
  void check_clear_of_fixed_buffers(const Range& range) const;

  Device device_;
  const PreparedStep& step_;
  std::vector<Link> links_;
  std::vector<Range> ranges_;
};

}  // namespace reprise::runtime
