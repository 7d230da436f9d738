#pragma once

// How Reprise's small value types look in Python. Every file that binds a function includes this.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "interpreter.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/size2d.h"
#include "reprise/shape.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::python {

/// Python's `None` stands for an undefined tensor.
using OptionalTensor = std::optional<Tensor>;

[[nodiscard]] inline Tensor or_undefined(const OptionalTensor& tensor) {
  return tensor.value_or(Tensor());
}

[[nodiscard]] inline OptionalTensor or_none(const Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

/// The items of a call that takes them either way, as `f(1, 2)` or as `f([1, 2])`.
[[nodiscard]] inline nb::object listed(const nb::args& items) {
  const bool is_list = items.size() == 1 &&
                       (nb::isinstance<nb::tuple>(items[0]) || nb::isinstance<nb::list>(items[0]));
  return is_list ? nb::object(items[0]) : nb::object(items);
}

/// `object` with the caller's line, if it is a tensor or a real number.
[[nodiscard]] std::optional<Term> term_of(nb::handle object);

}  // namespace reprise::python

// NOLINTBEGIN(readability-identifier-naming): nanobind chooses these names.
namespace nanobind::detail {

template <>
struct type_caster<reprise::Dims> {
  using Value = reprise::Dims;
  static constexpr auto Name = io_name("collections.abc.Sequence[int]", "tuple[int, ...]");
  template <class T>
  using Cast = Value;

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    return numbers.from_python(source, flags, cleanup);
  }

  // Here and not above, it can throw for too many axes.
  explicit operator Value() const { return Value(numbers.value); }

  static handle from_cpp(const Value& dims, rv_policy policy, cleanup_list* cleanup) noexcept {
    const object items = steal(list_caster<Value, std::int64_t>::from_cpp(
        std::span(dims.begin(), dims.end()), policy, cleanup));
    return items.is_valid() ? PyList_AsTuple(items.ptr()) : nullptr;
  }

  make_caster<std::vector<std::int64_t>> numbers;
};

template <>
struct type_caster<reprise::Size2d> {
  NB_TYPE_CASTER(reprise::Size2d, const_name("int | tuple[int, int]"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    std::pair<std::int64_t, std::int64_t> sizes;
    if (try_cast(source, sizes.first)) {
      value = {sizes.first};
      return true;
    }
    if (!try_cast(source, sizes)) return false;
    value = {sizes.first, sizes.second};
    return true;
  }
};

template <>
struct type_caster<reprise::Term> {
  using Value = reprise::Term;
  static constexpr auto Name = const_name<reprise::Tensor>() + const_name(" | float");
  template <class T>
  using Cast = const Value&;
  template <class T>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      term = reprise::python::term_of(source);
    } catch (const std::exception&) {
      return false;
    }
    return term.has_value();
  }

  explicit operator const Value&() const { return *term; }

  std::optional<Value> term;
};

template <>
struct type_caster<reprise::Microseconds> {
  NB_TYPE_CASTER(reprise::Microseconds, const_name("float"))

  static handle from_cpp(Value time, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyFloat_FromDouble(time.count());
  }
};

/// A tensor is a sequence of its rows, but one that is given for a list of tensors is a mistake.
template <>
struct type_caster<std::vector<reprise::Tensor>> {
  using Plain = list_caster<std::vector<reprise::Tensor>, reprise::Tensor>;

  // Before `value`, so that no copy there is a tensor's last handle, dropped with the GIL.
  object items;
  NB_TYPE_CASTER(std::vector<reprise::Tensor>, Plain::Name)

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    if (isinstance<reprise::Tensor>(source) || PySequence_Check(source.ptr()) == 0) return false;
    items = steal(PySequence_Tuple(source.ptr()));
    if (!items.is_valid()) {
      PyErr_Clear();
      return false;
    }
    Plain plain;
    if (!plain.from_python(items, flags, cleanup)) return false;
    value = std::move(plain.value);
    return true;
  }

  static handle from_cpp(Value tensors, rv_policy /*policy*/, cleanup_list* cleanup) noexcept {
    return Plain::from_cpp(std::move(tensors), rv_policy::move, cleanup);
  }
};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)
