// Layouts and tensors: their values on the host, shapes and indexing. The operators, and the
// methods that are functions too, are among the ops.

#include "reprise/tensor.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "bindings.h"
#include "reprise/error.h"
#include "reprise/gradients.h"
#include "reprise/ops/indexing.h"
#include "reprise/ops/views.h"

REPRISE_DESTROY_WITHOUT_GIL(reprise::Tensor)

namespace reprise::python {
namespace {

using HostArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

// The `repr` of a larger tensor does not fetch it.
constexpr std::int64_t kMaxShownElements = 1000;

// In the words of Reprise's own refusals.
[[noreturn]] void reject(const std::string& call, const std::string& problem) {
  const SourceLine where = caller();
  const std::string path = where.file_name();
  throw InvalidArgument(call + " (" + path.substr(path.rfind('/') + 1) + ":" +
                        std::to_string(where.line()) + "): " + problem);
}

struct HostValues {
  HostValues(nb::handle values, std::optional<DType> wanted) {
    const nb::object encoded = call_host("encode", values, wanted);
    array = nb::cast<HostArray>(encoded[0]);
    dtype = nb::cast<DType>(encoded[1]);
    shape = Shape(std::span(array.shape_ptr(), array.ndim()));
  }

  template <class T>
  void upload_as(const Tensor& tensor, SourceLine where) const {
    tensor.upload(std::span(static_cast<const T*>(array.data()), array.size()), {.blocking = false},
                  where);
  }

  void upload(const Tensor& tensor, SourceLine where) const {
    switch (dtype) {
      case DType::float32:
        upload_as<float>(tensor, where);
        break;
      case DType::bfloat16:
        upload_as<BFloat16>(tensor, where);
        break;
      case DType::float16:
        upload_as<Float16>(tensor, where);
        break;
      case DType::int32:
        upload_as<std::int32_t>(tensor, where);
        break;
      case DType::int64:
        upload_as<std::int64_t>(tensor, where);
        break;
      case DType::uint8:
        upload_as<std::uint8_t>(tensor, where);
        break;
      case DType::boolean:
        upload_as<bool>(tensor, where);
        break;
    }
  }

  HostArray array;
  DType dtype = DType::float32;
  Shape shape;
};

void upload(const Tensor& tensor, nb::handle values) {
  const HostValues host(values, tensor.dtype());
  if (host.shape != tensor.shape()) {
    reject("upload", "the tensor is " + to_string(tensor.layout()) +
                         ", but the values have the shape " + to_string(host.shape));
  }
  host.upload(tensor, Call());
}

nb::object to_numpy(const Tensor& tensor) {
  const auto* const data = static_cast<const std::byte*>(tensor.data(Call()));
  const std::size_t bytes = tensor.layout().extent_bytes();
  nb::bytearray extent;
  extent.resize(bytes);
  const std::span to(static_cast<std::byte*>(extent.data()), bytes);
  {
    const ReleasedGil released;
    wait_interruptibly(tensor.device());
    tensor.device().copy(to, {data, bytes});
  }
  return call_host("decode", extent, tensor.layout());
}

nb::object item(const Tensor& tensor) {
  if (tensor.layout().element_count() != 1) {
    reject("item", to_string(tensor.layout()) + " is not a single element");
  }
  return to_numpy(tensor).attr("item")();
}

nb::str describe(const Tensor& tensor) {
  const std::string head = to_string(tensor.layout()) + " on " + to_string(tensor.device().id());
  if (tensor.layout().element_count() > kMaxShownElements) {
    return nb::str("<Tensor {}>").format(head);
  }
  try {
    return nb::str("<Tensor {}:{}{}>")
        .format(head, tensor.shape().rank() > 1 ? "\n" : " ", nb::str(to_numpy(tensor)));
  } catch (const InvalidState&) {
    return nb::str("<Tensor {}, without a value>").format(head);
  }
}

// What one part of a subscript takes along an axis of the result so far.
struct Pick {
  enum class Kind : std::uint8_t { one, range, new_axis };

  Kind kind = Kind::range;
  int axis = 0;
  std::int64_t begin = 0;
  std::int64_t count = 1;
  std::int64_t step = 1;
};

Pick pick_along(nb::handle part, int axis, std::int64_t size) {
  if (nb::isinstance<nb::slice>(part)) {
    const auto [begin, end, step, count] = nb::borrow<nb::slice>(part).compute(size);
    if (step < 0) reject("slice", "the step cannot be negative");
    return {.axis = axis,
            .begin = begin,
            .count = static_cast<std::int64_t>(count),
            .step = count > 1 ? step : 1};
  }
  if (PyIndex_Check(part.ptr()) == 0 || nb::isinstance<nb::bool_>(part)) {
    throw nb::type_error(
        "a tensor is indexed by integers, slices, None, ... and tensors: make one of a list or an "
        "array with Device.tensor");
  }
  const std::int64_t index = PyNumber_AsSsize_t(part.ptr(), PyExc_IndexError);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (index < -size || index >= size) {
    throw nb::index_error(("index " + std::to_string(index) + " is out of range for an axis of " +
                           std::to_string(size))
                              .c_str());
  }
  return {.kind = Pick::Kind::one, .axis = axis, .begin = index < 0 ? index + size : index};
}

// As in PyTorch, its tensors index the view that all other parts take.
struct Subscript {
  std::vector<Pick> picks;
  std::vector<Tensor> indices;
};

// How many axes a part is for, unless it is `...`.
int axes_taken_by(nb::handle part) {
  if (!nb::isinstance<Tensor>(part)) return part.is_none() ? 0 : 1;
  const auto& indices = nb::cast<const Tensor&>(part);
  return indices.dtype() == DType::boolean ? indices.shape().rank() : 1;
}

Subscript parse(nb::handle subscript, const Shape& shape) {
  const nb::tuple parts = nb::isinstance<nb::tuple>(subscript) ? nb::borrow<nb::tuple>(subscript)
                                                               : nb::make_tuple(subscript);
  int unnamed_axes = shape.rank();
  int ellipses = 0;
  for (const nb::handle part : parts) {
    if (part.is(nb::ellipsis())) {
      ++ellipses;
    } else {
      unnamed_axes -= axes_taken_by(part);
    }
  }
  if (ellipses > 1) throw nb::index_error("a subscript can have only one ...");
  if (unnamed_axes < 0) {
    throw nb::index_error(("too many indices for the shape " + to_string(shape)).c_str());
  }
  std::vector<Pick> picks;
  std::vector<Tensor> indices;
  int source_axis = 0;
  int axis = 0;
  int indexed_axes = 0;
  for (const nb::handle part : parts) {
    if (part.is(nb::ellipsis())) {
      source_axis += unnamed_axes;
      axis += unnamed_axes;
    } else if (part.is_none()) {
      picks.push_back({.kind = Pick::Kind::new_axis, .axis = axis++});
    } else if (nb::isinstance<Tensor>(part)) {
      indices.resize(indices.size() + (axis - indexed_axes));
      indices.push_back(nb::cast<const Tensor&>(part));
      source_axis += axes_taken_by(part);
      indexed_axes = axis += axes_taken_by(part);
    } else {
      picks.push_back(pick_along(part, axis, shape[source_axis++]));
      if (picks.back().kind == Pick::Kind::range) ++axis;
    }
  }
  return {std::move(picks), std::move(indices)};
}

// For a call that may have nothing to do.
Tensor passed_on(const Tensor& x) {
  return NoGradients::active() ? stop_gradient(x) : x;
}

Tensor with_dtype(const Tensor& x, DType dtype) {
  const Call call;
  return x.dtype() == dtype ? passed_on(x) : cast(x, dtype, call);
}

Tensor apply(const Tensor& whole, const std::vector<Pick>& picks, SourceLine where) {
  Tensor x = passed_on(whole);
  for (const Pick& pick : picks) {
    if (pick.kind == Pick::Kind::new_axis) {
      x = unsqueeze(x, pick.axis, where);
    } else if (pick.kind == Pick::Kind::one) {
      x = squeeze(slice(x, pick.axis, pick.begin, pick.begin + 1, where), pick.axis, where);
    } else if (pick.step > 1) {
      x = strided_slice(x, pick.axis, pick.begin, pick.begin + (pick.count - 1) * pick.step + 1,
                        pick.step, where);
    } else if (pick.count < x.shape()[pick.axis]) {
      x = slice(x, pick.axis, pick.begin, pick.begin + pick.count, where);
    }
  }
  return x;
}

void require_rows(const Tensor& tensor) {
  if (tensor.shape().rank() == 0) throw nb::type_error("a tensor without axes has no rows");
}

void bind_indexing(nb::class_<Tensor>& tensor) {
  tensor
      .def(
          "__getitem__",
          [](const Tensor& self, nb::handle subscript) {
            const auto [picks, indices] = parse(subscript, self.shape());
            const Call call;
            const Tensor view = apply(self, picks, call);
            return indices.empty() ? view : index(view, indices, call);
          },
          "subscript"_a.none())
      .def(
          "__setitem__",
          [](const Tensor& self, nb::handle subscript, const Term& value) {
            const auto [picks, indices] = parse(subscript, self.shape());
            const Call call;
            if (indices.empty()) {
              overwrite(apply(self, picks, call), value);
            } else {
              index_put(apply(self, picks, call), indices, value);
            }
          },
          "subscript"_a.none(), "value"_a)
      .def("__len__",
           [](const Tensor& self) {
             require_rows(self);
             return self.shape()[0];
           })
      .def("__iter__", [](const Tensor& self) {
        require_rows(self);
        std::vector<Tensor> rows = unbind(self, 0, Call());
        return nb::typed<nb::iterator, Tensor>(nb::iter(nb::cast(std::move(rows))));
      });
}

template <class Integer>
std::vector<Integer> integers_in(const nb::args& given) {
  std::vector<Integer> integers;
  if (nb::try_cast(listed(given), integers)) return integers;
  throw nb::type_error("sizes and axes are integers, given one by one or as a tuple or list");
}

Tensor expand(const Tensor& x, const nb::args& sizes) {
  Shape shape(integers_in<std::int64_t>(sizes));
  for (int axis = -std::min(shape.rank(), x.shape().rank()); axis < 0; ++axis) {
    if (shape[axis] == -1) shape[axis] = x.shape()[axis];
  }
  return broadcast_to(x, shape, Call());
}

std::int64_t size_along(const Tensor& x, int axis) {
  if (axis >= -x.shape().rank() && axis < x.shape().rank()) return x.shape()[axis];
  throw nb::index_error((to_string(x.shape()) + " has no axis " + std::to_string(axis)).c_str());
}

void bind_shapes(nb::class_<Tensor>& tensor) {
  tensor.def_prop_ro("ndim", [](const Tensor& self) { return self.shape().rank(); })
      .def("dim", [](const Tensor& self) { return self.shape().rank(); })
      .def("size", [](const Tensor& self) { return self.shape(); })
      .def("size", &size_along, "axis"_a)
      .def("numel", [](const Tensor& self) { return self.layout().element_count(); })
      .def_prop_ro(
          "T",
          [](const Tensor& self) {
            std::vector<int> axes(self.shape().rank());
            std::iota(axes.rbegin(), axes.rend(), 0);
            return permute(self, axes, Call());
          },
          "A view with all axes in reverse order.")
      .def_prop_ro(
          "mT", [](const Tensor& self) { return transpose(self, -2, -1, Call()); },
          "A view with the last two axes swapped.")
      .def(
          "reshape",
          [](const Tensor& self, const nb::args& sizes) {
            const Shape shape(integers_in<std::int64_t>(sizes));
            return reshape(self, shape, Call());
          },
          nb::sig("def reshape(self, *shape: int | collections.abc.Sequence[int]) -> Tensor"))
      .def(
          "permute",
          [](const Tensor& self, const nb::args& given) {
            const std::vector<int> axes = integers_in<int>(given);
            return permute(self, axes, Call());
          },
          nb::sig("def permute(self, *axes: int | collections.abc.Sequence[int]) -> Tensor"))
      .def("expand", &expand,
           nb::sig("def expand(self, *shape: int | collections.abc.Sequence[int]) -> Tensor"),
           "As `broadcast_to`, where -1 keeps an axis's size.");
}

void bind_values(nb::class_<Tensor>& tensor) {
  tensor
      .def("upload", &upload, "values"_a,
           "Fills a dense tensor from nested lists or a host array of its shape, without waiting.")
      .def("numpy", &to_numpy, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
           "A copy on the host. NumPy has no bfloat16, which becomes float32.")
      .def(
          "tolist", [](const Tensor& self) { return to_numpy(self).attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"), "The elements as nested lists.")
      .def("item", &item, nb::sig("def item(self) -> float"),
           "The value of a tensor of one element: a float, an int or a bool.")
      .def("__float__", [](const Tensor& self) { return nb::float_(item(self)); })
      .def("__int__", [](const Tensor& self) { return nb::int_(item(self)); })
      .def("__bool__", [](const Tensor& self) { return nb::bool_(item(self)); })
      .def(
          "__array__",
          [](const Tensor& self, nb::handle /*dtype*/, std::optional<bool> copy) {
            if (copy == false) {
              throw InvalidArgument("this copies the tensor: to share it, use numpy.from_dlpack");
            }
            return to_numpy(self);  // NumPy converts it to the dtype.
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: object = None, copy: bool | None = None) -> "
                  "numpy.typing.NDArray[typing.Any]"))
      .def("__repr__", &describe)
      .def("__format__", [](const Tensor& self, const nb::str& format) {
        if (nb::len(format) == 0) return describe(self);
        return nb::str(item(self).attr("__format__")(format));
      });
  // NumPy's operators then leave the work to the tensor's, and never fetch it unasked.
  tensor.attr("__array_ufunc__") = nb::none();
}

void bind_layout(nb::module_& module) {
  nb::class_<Layout>(module, "Layout", "How a tensor's elements lie in memory.")
      .def(
          "__init__",
          [](Layout* self, DType dtype, const Shape& shape, const Strides& strides) {
            Layout layout = Layout::dense(shape, dtype);
            if (strides.rank() != shape.rank() ||
                std::ranges::any_of(strides, [](std::int64_t stride) { return stride < 0; })) {
              throw InvalidArgument("the shape " + to_string(shape) +
                                    " needs a stride of zero or more for each axis, not " +
                                    to_string(strides));
            }
            layout.strides = strides;
            new (self) Layout(layout);
          },
          "dtype"_a, "shape"_a, "strides"_a, "Strides count elements.")
      .def_static("dense", &Layout::dense, "shape"_a, "dtype"_a = DType::float32,
                  "Row-major and without gaps.")
      .def_ro("dtype", &Layout::dtype)
      .def_ro("shape", &Layout::shape)
      .def_ro("strides", &Layout::strides)
      .def_prop_ro("element_count", &Layout::element_count)
      .def_prop_ro("extent_bytes", &Layout::extent_bytes,
                   "From the first element to the end of the last, gaps included.")
      .def_prop_ro("is_dense", &Layout::is_dense)
      .def(
          "__eq__", [](const Layout& self, const Layout& other) { return self == other; },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__",
           [](const Layout& self) { return nb::hash(nb::make_tuple(self.shape, self.strides)); })
      .def("__repr__", [](const Layout& self) { return "<Layout " + to_string(self) + ">"; });
}

}  // namespace

Tensor tensor_of(const Device& device, nb::handle values, std::optional<DType> dtype,
                 std::string_view tag) {
  const HostValues host(values, dtype);
  const Call call;
  Tensor tensor = device.empty(host.shape, {.dtype = host.dtype, .tag = tag}, call);
  host.upload(tensor, call);
  return tensor;
}

std::optional<Term> term_of(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return Term(nb::cast<const Tensor&>(object), caller());
  if (bool flag = false; nb::try_cast(object, flag)) return Term(flag, caller());
  // NumPy's numbers are registered there, and its arrays are not.
  const auto is_a = [&](const char* kind) {
    return nb::isinstance(object, nb::module_::import_("numbers").attr(kind));
  };
  if (!nb::isinstance<nb::float_>(object)) {
    if (nb::isinstance<nb::int_>(object) || is_a("Integral")) {
      if (std::int64_t whole = 0; nb::try_cast(object, whole)) return Term(whole, caller());
    } else if (!is_a("Real")) {
      return std::nullopt;
    }
  }
  return Term(nb::cast<double>(object), caller());
}

nb::class_<Tensor> bind_tensor(nb::module_& module) {
  bind_layout(module);
  nb::class_<Tensor> tensor(module, "Tensor", R"(A typed, strided view of memory on one device.

One that was made while recording stands for a buffer of the plan, and has no value of its own.)");
  tensor.def_prop_ro("layout", [](const Tensor& self) { return self.layout(); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("device", [](const Tensor& self) { return self.device(); })
      .def(
          "view",
          [](const Tensor& self, const Layout& layout, std::size_t offset_bytes) {
            return self.view(layout, offset_bytes, Call());
          },
          "layout"_a, "offset_bytes"_a = 0,
          "The same memory seen as `layout`. Gradients do not pass through it.")
      .def(
          "data",
          [](const Tensor& self) { return std::bit_cast<std::uintptr_t>(self.data(Call())); },
          "The device address of the first element, ordered on the compute stream.")
      .def(
          "to",
          [](const Tensor& self, const Device& device) {
            const Call call;
            if (device.id().kind == DeviceKind::cpu) wait_interruptibly(self.device());
            return self.to(device, call);
          },
          "device"_a, "A copy on `device`. No gradient passes through it.")
      .def("to", &with_dtype, "dtype"_a, "The same tensor if it has `dtype`, and else a `cast`.")
      .def("float", [](const Tensor& self) { return with_dtype(self, DType::float32); })
      .def("half", [](const Tensor& self) { return with_dtype(self, DType::float16); })
      .def("bfloat16", [](const Tensor& self) { return with_dtype(self, DType::bfloat16); })
      .def("long", [](const Tensor& self) { return with_dtype(self, DType::int64); })
      .def("detach", &stop_gradient, WithoutGil(), "As `stop_gradient`.");
  bind_shapes(tensor);
  bind_values(tensor);
  bind_indexing(tensor);
  return tensor;
}

}  // namespace reprise::python
