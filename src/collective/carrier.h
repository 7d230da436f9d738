#pragma once

#include <memory>
#include <string_view>

#include "collective/pattern.h"
#include "collective/transport.h"
#include "tensor/op.h"

namespace reprise::collective {

/// What moves tensors between the ranks.
class Carrier {
 public:
  Carrier() = default;
  virtual ~Carrier() = default;
  Carrier(const Carrier&) = delete;
  Carrier& operator=(const Carrier&) = delete;
  Carrier(Carrier&&) = delete;
  Carrier& operator=(Carrier&&) = delete;

  /// See `Communicator::carrier`.
  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual bool capturable() const = 0;
  /// Lines on how it runs the collectives of a recorded step, as far as all ranks must agree in it.
  [[nodiscard]] virtual std::string_view manner_in_steps() const { return {}; }

  /// A kernel whose first inputs and outputs are the tensors of `counts`. An output may be the very
  /// elements of its input, and that of a broadcast is.
  [[nodiscard]] virtual runtime::Kernel prepare(const Pattern& pattern, const Counts& counts) = 0;
};

/// For a job of one rank: it only copies.
[[nodiscard]] std::unique_ptr<Carrier> make_lone_carrier();

/// Through host memory and `transport`, which outlives it.
[[nodiscard]] std::unique_ptr<Carrier> make_host_carrier(Device device, Transport& transport);

}  // namespace reprise::collective
