#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "debug/checks.h"

namespace reprise::runtime {

/// What kind of number an element is. A node may pass on what its inputs hold, or anything lesser.
enum class Finiteness : std::uint8_t { finite, negative_infinity, infinity, nan };

/// Tells the check that the gradients of `device` overflow routinely from now on.
void expect_loss_scaling(const Device& device);

/// `Checks::finite` around one launch. Make it before the launch, and conclude it after.
class FiniteCheck {
 public:
  FiniteCheck(DeviceState& device, const Subject& subject, const Launch& launch);

  /// Throws `CheckFailed` if the launch made a NaN from none, or an infinity from finite numbers.
  void conclude() const;

 private:
  [[nodiscard]] bool is_overwritten(std::size_t input) const;
  [[nodiscard]] Finiteness worst_of_input(std::size_t input) const;
  [[nodiscard]] Finiteness worst_made_in(std::size_t output) const;
  [[nodiscard]] std::string fused_ops() const;

  const Subject* subject_;
  const Launch* launch_;
  bool is_exempt_ = false;
  /// Of the constants, and of the inputs that the launch overwrites.
  Finiteness worst_given_ = Finiteness::finite;
  /// For a closure, which may write only a part, the elements of each output beforehand.
  std::vector<std::vector<Finiteness>> earlier_outputs_;
};

}  // namespace reprise::runtime
