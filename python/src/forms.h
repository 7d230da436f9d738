#pragma once

// A C++ program takes and gives lists of tensors. Python's may hold them in any nested containers.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "casters.h"

namespace reprise::python {

/// A value without its tensors.
struct Form {
  enum class Kind : std::uint8_t { none, tensor, tuple, list, dictionary };

  Kind kind = Kind::none;
  /// Its key, if a dictionary or a named tuple holds it.
  std::string key;
  std::vector<Form> items;
  /// The class of a named tuple.
  SharedObject named_type;

  /// A body may make such a class anew at each run, so only its fields count. They are the keys.
  bool operator==(const Form& other) const {
    return kind == other.kind && key == other.key && items == other.items;
  }
};

/// The forms of one program's arguments and results. A replay does not run the body, and its plan
/// knows only the tensors, so their count must tell the form. Members need the GIL.
class ProgramForms {
 public:
  struct Inputs {
    /// It lasts for the call, and for good once the body has taken it.
    std::shared_ptr<const Form> form;
    /// Before `tensors`, so that none there is a last handle, dropped with the GIL.
    nb::list owners;
    std::vector<Tensor> tensors;
  };

  [[nodiscard]] Inputs take_arguments(nb::handle arguments);
  /// During the call whose tensors these are.
  [[nodiscard]] nb::tuple arguments_of(std::span<const Tensor> inputs) const;

  /// For what the body has returned, from so many inputs.
  [[nodiscard]] std::vector<Tensor> take_result(nb::handle result, std::size_t input_count);
  [[nodiscard]] nb::object result_of(std::vector<Tensor> results) const;

 private:
  std::map<std::size_t, std::weak_ptr<const Form>> arguments_;
  std::set<std::shared_ptr<const Form>> recorded_;
  std::map<std::size_t, Form> results_;
};

}  // namespace reprise::python
