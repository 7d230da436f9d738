#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "casters.h"
#include "closure.h"
#include "forms.h"
#include "reprise/program.h"
#include "watch.h"

namespace reprise::python {

/// What Python knows as `Program`. The C++ program calls back into this, so it never moves.
class PythonProgram {
 public:
  /// Needs the GIL.
  PythonProgram(const Device& target, nb::handle function, const ProgramOptions& options);
  PythonProgram(const PythonProgram&) = delete;
  PythonProgram& operator=(const PythonProgram&) = delete;
  ~PythonProgram() = default;

  /// Runs a step, and returns its results in the form that the body does. Needs the GIL.
  nb::object call(nb::handle arguments);

  /// Likewise, as a list.
  std::vector<Tensor> run(nb::handle arguments);

  /// The tensors in `arguments`, once `program` knows of any change in what its body reads. Needs
  /// the GIL.
  [[nodiscard]] ProgramForms::Inputs begin_call(nb::handle arguments);

  Device device;
  std::shared_ptr<KeptArrays> kept_arrays = std::make_shared<KeptArrays>();
  /// The body, what it reads, and the closures that it recorded.
  Holdings holdings;
  SharedObject body;
  /// Nothing for a fixed body.
  std::optional<Watch> watch;
  Program program;

 private:
  std::vector<Tensor> run_body(std::span<const Tensor> inputs);

  ProgramForms forms_;
};

}  // namespace reprise::python
