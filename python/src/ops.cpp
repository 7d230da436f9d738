// Ops, the methods and operators of tensors, random fills and gradients.

#include "reprise/ops.h"

#include <nanobind/stl/variant.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "bindings.h"
#include "reprise/error.h"
#include "reprise/gradients.h"
#include "reprise/random.h"

namespace reprise::python {
namespace {

template <class Function>
struct Op {
  const char* name;
  Function* function;
  const char* doc = "";
};

template <class Function>
using Ops = std::initializer_list<Op<Function>>;

using Binary = Tensor(const Term&, const Term&);
using Axes = std::variant<int, std::vector<int>>;

std::vector<int> list_of(const Axes& axes) {
  return axes.index() == 0 ? std::vector{std::get<0>(axes)} : std::get<1>(axes);
}

template <class Result, class... Parameters, std::size_t... kIndex>
auto without_last(Result (*op)(Parameters...), std::index_sequence<kIndex...> /*all_but_last*/) {
  return [op](std::tuple_element_t<kIndex, std::tuple<Parameters...>>... arguments) {
    return op(arguments..., Call());
  };
}

// `op` for Python: without its last parameter, which gets the caller's line.
template <class Result, class... Parameters>
auto from_python(Result (*op)(Parameters...)) {
  return without_last(op, std::make_index_sequence<sizeof...(Parameters) - 1>());
}

/// Binds an op both as `reprise.name(x, ...)` and as `x.name(...)`.
struct Methods {
  nb::module_* module;
  nb::class_<Tensor>* tensor;

  template <class Function, class... Extras>
  Methods& def(const char* name, const Function& function, const Extras&... extras) {
    module->def(name, function, "x"_a, extras...);
    tensor->def(name, function, extras...);
    return *this;
  }
};

void bind_elementwise(nb::module_& module, Methods methods) {
  for (const auto& [name, op, doc] : Ops<Tensor(const Tensor&, SourceLine)>{
           {"abs", abs},
           {"sign", sign},
           {"floor", floor},
           {"ceil", ceil},
           {"round", round, "Ties go to the even neighbour."},
           {"exp", exp},
           {"expm1", expm1},
           {"log", log},
           {"log1p", log1p},
           {"sqrt", sqrt},
           {"rsqrt", rsqrt},
           {"sin", sin},
           {"cos", cos},
           {"erf", erf},
           {"relu", relu},
           {"gelu", gelu},
           {"gelu_tanh", gelu_tanh, "The approximation of `gelu` by a tanh, which GPT-2 uses."},
           {"silu", silu},
           {"sigmoid", sigmoid},
           {"tanh", tanh},
           {"logical_not", logical_not},
           {"is_finite", is_finite}}) {
    methods.def(name, from_python(op), doc);
  }
  for (const auto& [name, op, doc] :
       Ops<Binary>{{"floor_divide", floor_divide, "For integers, a divisor of zero gives zero."},
                   {"remainder", remainder, "It has the sign of `b`."},
                   {"maximum", maximum, "NaN wins, and a tie shares the gradient evenly."},
                   {"minimum", minimum, "NaN wins, and a tie shares the gradient evenly."},
                   {"equal", equal},
                   {"not_equal", not_equal},
                   {"less", less},
                   {"less_equal", less_equal},
                   {"greater", greater},
                   {"greater_equal", greater_equal}}) {
    module.def(name, op, "a"_a, "b"_a, WithoutGil(), doc);
  }
  methods.tensor->def("pow", static_cast<Binary*>(pow), "exponent"_a, WithoutGil())
      .def(
          "masked_fill",
          [](const Term& self, const Tensor& mask, const Term& value) {
            return where(mask, value, self);
          },
          "mask"_a, "value"_a, WithoutGil(), "As `where(mask, value, self)`.");
  module.def("pow", static_cast<Binary*>(pow), "base"_a, "exponent"_a, WithoutGil())
      .def("logical_and", from_python(logical_and), "a"_a, "b"_a)
      .def("logical_or", from_python(logical_or), "a"_a, "b"_a)
      .def("where", &where, "condition"_a, "a"_a, "b"_a, WithoutGil(),
           "`a` where the boolean `condition` holds, and else `b`.")
      .def("leaky_relu", from_python(leaky_relu), "x"_a, "slope"_a = 0.01)
      .def("softplus", from_python(softplus), "x"_a, "beta"_a = 1.0, "threshold"_a = 20.0)
      .def(
          "assign", &assign, "to"_a, "from_"_a, WithoutGil(),
          "Overwrites `to`. This is how a step updates state that outlives it. No gradient passes.")
      .def("overwrite", &overwrite, "to"_a, "from_"_a, WithoutGil(),
           "`to[...] = from_`, which gradients pass.")
      .def("dropout", from_python(dropout), "x"_a, "probability"_a = 0.5);
  methods.def("clamp", from_python(clamp), "low"_a = nb::none(), "high"_a = nb::none())
      .def("cast", from_python(cast), "dtype"_a,
           "A copy in `dtype`. A floating value becomes an integer by truncation toward zero.")
      .def("tril", from_python(tril), "diagonal"_a = 0,
           "Zeroes what lies above `diagonal` in the last two axes.")
      .def("triu", from_python(triu), "diagonal"_a = 0,
           "Zeroes what lies below `diagonal` in the last two axes.");
}

void bind_factories(nb::module_& module) {
  module
      .def("full", from_python(full), "device"_a, "shape"_a, "value"_a, "dtype"_a = DType::float32)
      .def(
          "arange",
          [](const Device& device, double end, double start, double step, DType dtype) {
            return arange(device, end, {.start = start, .step = step, .dtype = dtype}, Call());
          },
          "device"_a, "end"_a, nb::kw_only(), "start"_a = ArangeOptions().start,
          "step"_a = ArangeOptions().step, "dtype"_a = ArangeOptions().dtype,
          "The numbers from `start` up to `end`, without `end` itself.")
      .def("rand", from_python(rand), "device"_a, "shape"_a, "dtype"_a = DType::float32,
           "Uniform numbers that are at least 0 and below 1.")
      .def("randn", from_python(randn), "device"_a, "shape"_a, "dtype"_a = DType::float32,
           "Normal numbers with mean 0 and deviation 1.")
      .def("randint", from_python(randint), "device"_a, "shape"_a, "low"_a, "high"_a,
           "Uniform int64 that are at least `low` and below `high`.")
      .def("full_like", from_python(full_like), "x"_a, "value"_a, "dtype"_a = nb::none());
  for (const auto& [name, op, doc] :
       Ops<Tensor(const Tensor&, std::optional<DType>, SourceLine)>{{"empty_like", empty_like},
                                                                    {"zeros_like", zeros_like},
                                                                    {"ones_like", ones_like},
                                                                    {"rand_like", rand_like},
                                                                    {"randn_like", randn_like}}) {
    module.def(name, from_python(op), "x"_a, "dtype"_a = nb::none(), doc);
  }
}

// Python's `&`, `|` and `~` work on the bits of integers, which Reprise has no ops for.
Tensor only_boolean(const Tensor& x) {
  if (x.dtype() == DType::boolean) return x;
  throw InvalidArgument("&, | and ~ take boolean tensors, not " + to_string(x.layout()));
}

// Where an operand does not fit `==`, Python compares identities, and so would hide the mistake.
template <Binary* kCompare>
nb::object equality(const Tensor& self, nb::handle other) {
  if (const std::optional<Term> term = term_of(other)) {
    return nb::cast([&] {
      const ReleasedGil released;
      return kCompare(Term(self, term->where()), *term);
    }());
  }
  if (nb::hasattr(other, "__array__") || nb::isinstance<nb::list>(other) ||
      nb::isinstance<nb::tuple>(other)) {
    throw nb::type_error(
        "a tensor is compared with a tensor or a number: copy other arrays with Device.tensor");
  }
  return nb::not_implemented();
}

void bind_operators(nb::class_<Tensor>& tensor) {
  const auto def = [&](const std::string& name, Binary* op, bool reflected) {
    tensor.def(
        name.c_str(),
        [op, reflected](const Tensor& self, const Term& other) {
          const Term own(self, other.where());
          return reflected ? op(other, own) : op(own, other);
        },
        nb::is_operator(), WithoutGil());
  };
  for (const auto& [name, op, doc] : Ops<Binary>{{"add", operator+},
                                                 {"sub", operator-},
                                                 {"mul", operator*},
                                                 {"truediv", operator/},
                                                 {"floordiv", floor_divide},
                                                 {"mod", remainder},
                                                 {"pow", pow}}) {
    def(std::string("__") + name + "__", op, false);
    def(std::string("__r") + name + "__", op, true);
  }
  def("__lt__", less, false);
  def("__le__", less_equal, false);
  def("__gt__", greater, false);
  def("__ge__", greater_equal, false);
  tensor.def("__eq__", &equality<equal>, nb::is_operator(),
             nb::sig("def __eq__(self, other: object, /) -> typing.Any"));
  tensor.def("__ne__", &equality<not_equal>, nb::is_operator(),
             nb::sig("def __ne__(self, other: object, /) -> typing.Any"));
  // As `==` compares elements, a tensor in a dictionary is found by its identity.
  tensor.def("__hash__", [](nb::handle self) { return std::hash<PyObject*>()(self.ptr()); })
      .def("__matmul__", from_python(matmul), nb::is_operator())
      .def("__neg__",
           [](const Tensor& self) {
             const Call call;
             return -Term(self, call);
           })
      .def("__abs__", [](const Tensor& self) { return abs(self, Call()); })
      .def("__invert__", [](const Tensor& self) { return logical_not(only_boolean(self), Call()); })
      .def(
          "__and__",
          [](const Tensor& self, const Tensor& other) {
            return logical_and(only_boolean(self), only_boolean(other), Call());
          },
          nb::is_operator())
      .def(
          "__or__",
          [](const Tensor& self, const Tensor& other) {
            return logical_or(only_boolean(self), only_boolean(other), Call());
          },
          nb::is_operator());
}

// The gradient needs the value that is overwritten.
template <Binary* kOp>
void update_from_copy(const Tensor& x, const Term& y, SourceLine where) {
  overwrite(x, {kOp({clone(x, where), where}, y), where});
}

// Each writes its left operand, and returns that very object.
void bind_in_place_operators(nb::class_<Tensor>& tensor) {
  const auto def = [&]<class Other>(const std::string& name, const char* other_type,
                                    void (*update)(const Tensor&, const Other&, SourceLine)) {
    const std::string signature = "def " + name + "(self, other: " + other_type + ", /) -> Tensor";
    tensor.def(
        name.c_str(),
        [update](nb::handle_t<Tensor> self, const Other& other) {
          const auto& x = nb::cast<const Tensor&>(self);
          update(x, other, Call());
          return nb::borrow(self);
        },
        nb::is_operator(), nb::sig(signature.c_str()));
  };
  constexpr const char* kTerm = "Tensor | float";
  def("__iadd__", kTerm, +[](const Tensor& x, const Term& y, SourceLine) { x += y; });
  def("__isub__", kTerm, +[](const Tensor& x, const Term& y, SourceLine) { x -= y; });
  def("__imul__", kTerm, +[](const Tensor& x, const Term& y, SourceLine) { x *= y; });
  def("__itruediv__", kTerm, +[](const Tensor& x, const Term& y, SourceLine) { x /= y; });
  def("__ifloordiv__", kTerm, update_from_copy<floor_divide>);
  def("__imod__", kTerm, update_from_copy<remainder>);
  def("__ipow__", kTerm, update_from_copy<pow>);
  def(
      "__imatmul__", "Tensor", +[](const Tensor& x, const Tensor& y, SourceLine where) {
        overwrite(x, {matmul(clone(x, where), y, where), where});
      });
  def(
      "__iand__", "Tensor", +[](const Tensor& x, const Tensor& y, SourceLine where) {
        overwrite(x, {logical_and(only_boolean(x), only_boolean(y), where), where});
      });
  def(
      "__ior__", "Tensor", +[](const Tensor& x, const Tensor& y, SourceLine where) {
        overwrite(x, {logical_or(only_boolean(x), only_boolean(y), where), where});
      });
}

void bind_views(nb::module_& module, Methods methods) {
  module
      .def("reshape", from_python(reshape), "x"_a, "shape"_a,
           "One size may be -1. It is a view if the strides allow one, and else a copy.")
      .def("permute", from_python(permute), "x"_a, "axes"_a,
           "Axis `i` of the view is axis `axes[i]` of `x`.")
      .def("slice", from_python(slice), "x"_a, "axis"_a, "begin"_a, "end"_a)
      .def("strided_slice", from_python(strided_slice), "x"_a, "axis"_a, "begin"_a, "end"_a,
           "step"_a)
      .def("to_channels_last", from_python(to_channels_last), "x"_a,
           "Like `contiguous`, with the channels of [batch, channels, ...] innermost.")
      .def("concat", from_python(concat), "parts"_a, "axis"_a = 0)
      .def("stack", from_python(stack), "parts"_a, "axis"_a = 0)
      .def("pad", from_python(pad), "x"_a, "widths"_a, "value"_a = 0.0,
           "`widths` has a pair for each of the last axes, starting with the last.");
  methods.def("transpose", from_python(transpose), "axis0"_a = -2, "axis1"_a = -1)
      .def("flatten", from_python(flatten), "first"_a = 0, "last"_a = -1,
           "Reshapes the axes from `first` to `last`, both included, into one.")
      .def("squeeze", from_python(squeeze), "axis"_a = nb::none(),
           "Drops `axis` if its size is 1 or, if none is given, all axes of that size.")
      .def("unsqueeze", from_python(unsqueeze), "axis"_a)
      .def("broadcast_to", from_python(broadcast_to), "shape"_a)
      .def("split", from_python(split), "size"_a, "axis"_a = 0,
           "Views of `size` indices each along `axis`. The last may be shorter.")
      .def("unbind", from_python(unbind), "axis"_a = 0,
           "A view for each index along `axis`, without that axis.")
      .def("contiguous", from_python(contiguous),
           "`x` itself if it is in row-major order without gaps, and else such a copy.")
      .def("clone", from_python(clone),
           "A copy without gaps, in the order of axes in memory that `x` has.")
      .def(
          "flip", [](const Tensor& x, const Axes& axes) { return flip(x, list_of(axes), Call()); },
          "axes"_a, "A copy with the indices along each of `axes` in reverse order.");
}

void bind_indexing(nb::module_& module, Methods methods) {
  methods
      .def("gather", from_python(gather), "axis"_a, "indices"_a,
           "For `axis` 0, result[i][j] = x[indices[i][j]][j].")
      .def("scatter_add", from_python(scatter_add), "axis"_a, "indices"_a, "updates"_a,
           "A copy of `x` where, for `axis` 0, each updates[i][j] was added at [indices[i][j]][j].")
      .def("scatter", from_python(scatter), "axis"_a, "indices"_a, "updates"_a,
           "Like `scatter_add`, but it writes. Of several updates with one index, any may win.");
  module
      .def("one_hot", from_python(one_hot), "indices"_a, "classes"_a, "dtype"_a = DType::int64,
           "For each of `indices`, a row of zeros with a one at that index.")
      .def("dynamic_slice", from_python(dynamic_slice), "x"_a, "axis"_a, "offset"_a, "size"_a,
           "A copy of the `size` elements along `axis` from `offset` on. A new offset needs no new "
           "plan.")
      .def("dynamic_update_slice", from_python(dynamic_update_slice), "x"_a, "axis"_a, "offset"_a,
           "update"_a, "Writes `update` over such a slice of `x`, in place.")
      .def("embedding", from_python(embedding), "indices"_a, "table"_a,
           "The row of `table` for each of `indices`.");
}

std::pair<Tensor, Tensor> pair_of(TopK found) {
  return {std::move(found.values), std::move(found.indices)};
}

void bind_reductions(nb::module_& module, Methods methods) {
  for (const auto& [name, function, doc] :
       Ops<Tensor(const Tensor&, const ReduceOptions&, SourceLine)>{
           {"sum", sum, "Over all axes if none is given. Integers add up to an int64."},
           {"mean", mean, "Over all axes if none is given."},
           {"max", max, "As PyTorch's `amax`: NaN wins, and ties share the gradient evenly."},
           {"min", min, "As PyTorch's `amin`."},
           {"logsumexp", logsumexp, "The logarithm of the sum of exponentials, without overflow."},
           {"any", any, "Whether any element is not zero."},
           {"all", all, "Whether no element is zero."},
           {"argmax", argmax, "The row-major position of the first largest among the axes."},
           {"argmin", argmin, "The row-major position of the first smallest among the axes."}}) {
    methods.def(
        name,
        [op = function](const Tensor& x, const Axes& axes, bool keep_axes) {
          return op(x, {list_of(axes), keep_axes}, Call());
        },
        "axes"_a = nb::tuple(), nb::kw_only(), "keep_axes"_a = false, doc);
  }
  methods
      .def(
          "variance",
          [](const Tensor& x, const Axes& axes, bool keep_axes, double correction) {
            return variance(x, {list_of(axes), keep_axes}, correction, Call());
          },
          "axes"_a = nb::tuple(), nb::kw_only(), "keep_axes"_a = false, "correction"_a = 1.0,
          "The squared deviations over their count less `correction`.")
      .def("softmax", from_python(softmax), "axis"_a = -1)
      .def("log_softmax", from_python(log_softmax), "axis"_a = -1)
      .def("cumsum", from_python(cumsum), "axis"_a)
      .def(
          "top_k",
          [](const Tensor& x, std::int64_t k, int axis) {
            return pair_of(top_k(x, k, axis, Call()));
          },
          "k"_a, "axis"_a = -1, "The `k` largest values, largest first, and their indices.")
      .def(
          "sort",
          [](const Tensor& x, int axis, bool descending) {
            return pair_of(sort(x, {axis, descending}, Call()));
          },
          "axis"_a = -1, nb::kw_only(), "descending"_a = false,
          "The values in order, and their indices. It is stable, and NaN is the largest.")
      .def(
          "argsort",
          [](const Tensor& x, int axis, bool descending) {
            return argsort(x, {axis, descending}, Call());
          },
          "axis"_a = -1, nb::kw_only(), "descending"_a = false, "The indices of `sort` alone.");
  module
      .def("softmax_gradient", from_python(softmax_gradient), "result"_a, "result_gradient"_a,
           "axis"_a = -1)
      .def("sample_categorical", from_python(sample_categorical), "logits"_a,
           "For each row of the last axis, an index drawn with the probabilities "
           "`softmax(logits)`.");
}

void bind_losses(nb::module_& module) {
  nb::enum_<Reduction>(module, "Reduction", "How the losses of rows or elements are combined.")
      .value("mean", Reduction::mean)
      .value("sum", Reduction::sum)
      .value("none", Reduction::none);
  const CrossEntropyOptions defaults;
  module
      .def(
          "cross_entropy",
          [](const Tensor& logits, const Tensor& labels, std::int64_t ignore_index,
             double label_smoothing, Reduction reduction) {
            return cross_entropy(logits, labels, {ignore_index, label_smoothing, reduction},
                                 Call());
          },
          "logits"_a, "labels"_a, nb::kw_only(), "ignore_index"_a = defaults.ignore_index,
          "label_smoothing"_a = defaults.label_smoothing, "reduction"_a = defaults.reduction,
          "For `logits` [batch, classes, ...], with integer `labels` [batch, ...] or floating "
          "ones that give each class its probability.")
      .def("accuracy", from_python(accuracy), "logits"_a, "labels"_a,
           "The share of rows whose first largest logit is at the label.")
      .def("binary_cross_entropy_with_logits", from_python(binary_cross_entropy_with_logits),
           "logits"_a, "targets"_a, "reduction"_a = Reduction::mean)
      .def("squared_error", from_python(squared_error), "x"_a, "targets"_a,
           "reduction"_a = Reduction::mean);
}

template <class Size>
void def_conv(nb::module_& module, const char* name,
              Tensor (*op)(const Tensor&, const Tensor&, const Tensor&, const ConvOptions<Size>&,
                           SourceLine),
              const char* doc) {
  const Conv1dOptions defaults;
  module.def(
      name,
      [op](const Tensor& x, const Tensor& weight, const OptionalTensor& bias, Size stride,
           Size padding, Size dilation, std::int64_t groups, Size output_padding) {
        return op(x, weight, or_undefined(bias),
                  {stride, padding, dilation, groups, output_padding}, Call());
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), nb::kw_only(), "stride"_a = defaults.stride,
      "padding"_a = defaults.padding, "dilation"_a = defaults.dilation,
      "groups"_a = defaults.groups, "output_padding"_a = defaults.output_padding, doc);
}

void bind_matmuls(nb::module_& module) {
  module.def("matmul", from_python(matmul), "a"_a, "b"_a)
      .def(
          "einsum",
          [](std::string_view equation, const nb::args& given) {
            std::vector<Tensor> operands;
            if (!nb::try_cast(listed(given), operands)) {
              throw nb::type_error("the operands of einsum must be tensors");
            }
            return einsum(equation, operands, Call());
          },
          nb::sig("def einsum(equation: str, /, *operands: Tensor | "
                  "collections.abc.Sequence[Tensor]) -> Tensor"),
          "Sums of products in Einstein's notation. It multiplies from left to right.")
      .def(
          "linear",
          [](const Tensor& x, const Tensor& weight, const OptionalTensor& bias) {
            return linear(x, weight, or_undefined(bias), Call());
          },
          "x"_a, "weight"_a, "bias"_a = nb::none(), "For [..., in], [out, in] and [out].")
      .def(
          "attention",
          [](const Tensor& query, const Tensor& key, const Tensor& value, bool causal,
             const OptionalTensor& mask, double dropout, std::optional<double> scale) {
            return attention(query, key, value, {causal, or_undefined(mask), dropout, scale},
                             Call());
          },
          "query"_a, "key"_a, "value"_a, nb::kw_only(), "causal"_a = AttentionOptions().causal,
          "mask"_a = nb::none(), "dropout"_a = AttentionOptions().dropout, "scale"_a = nb::none(),
          "Scaled dot-product attention of tensors [batch, heads, positions, width].");
  const char* const plain = "`weight` is [out, in / groups, kernel...].";
  const char* const transposed = "`weight` is [in, out / groups, kernel...].";
  def_conv(module, "conv1d", conv1d, plain);
  def_conv(module, "conv2d", conv2d, plain);
  def_conv(module, "conv_transpose1d", conv_transpose1d, transposed);
  def_conv(module, "conv_transpose2d", conv_transpose2d, transposed);
}

void bind_norms(nb::module_& module) {
  const BatchNormOptions defaults;
  module
      .def(
          "batch_norm",
          [](const Tensor& x, const OptionalTensor& mean, const OptionalTensor& variance,
             const OptionalTensor& weight, const OptionalTensor& bias, bool training,
             double momentum, double epsilon) {
            return batch_norm(x, or_undefined(mean), or_undefined(variance), or_undefined(weight),
                              or_undefined(bias), {training, momentum, epsilon}, Call());
          },
          "x"_a, "running_mean"_a.none(), "running_variance"_a.none(), "weight"_a = nb::none(),
          "bias"_a = nb::none(), nb::kw_only(), "training"_a = defaults.training,
          "momentum"_a = defaults.momentum, "epsilon"_a = defaults.epsilon,
          "For [batch, channels, ...]. Training moves the running statistics in place.")
      .def(
          "layer_norm",
          [](const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias, int axes,
             std::optional<double> epsilon) {
            return layer_norm(x, or_undefined(weight), or_undefined(bias), {axes, epsilon}, Call());
          },
          "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(),
          "axes"_a = LayerNormOptions().axes, "epsilon"_a = nb::none(),
          "Over so many of the last `axes`. By default `epsilon` is 1e-5.")
      .def(
          "rms_norm",
          [](const Tensor& x, const OptionalTensor& weight, int axes,
             std::optional<double> epsilon) {
            return rms_norm(x, or_undefined(weight), {axes, epsilon}, Call());
          },
          "x"_a, "weight"_a = nb::none(), nb::kw_only(), "axes"_a = LayerNormOptions().axes,
          "epsilon"_a = nb::none(),
          "Over so many of the last `axes`. By default `epsilon` is that of float32.")
      .def(
          "group_norm",
          [](const Tensor& x, std::int64_t groups, const OptionalTensor& weight,
             const OptionalTensor& bias, double epsilon) {
            return group_norm(x, groups, or_undefined(weight), or_undefined(bias), epsilon, Call());
          },
          "x"_a, "groups"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5);
}

void bind_resampling(nb::module_& module) {
  module.def(
      "max_pool2d",
      [](const Tensor& x, Size2d kernel, std::optional<Size2d> stride, Size2d padding,
         bool ceil_mode) { return max_pool2d(x, {kernel, stride, padding, ceil_mode}, Call()); },
      "x"_a, "kernel"_a, nb::kw_only(), "stride"_a = nb::none(), "padding"_a = 0,
      "ceil_mode"_a = false, "The stride is the kernel's size by default.");
  module.def(
      "avg_pool2d",
      [](const Tensor& x, Size2d kernel, std::optional<Size2d> stride, Size2d padding,
         bool ceil_mode, bool count_include_pad) {
        return avg_pool2d(x, {kernel, stride, padding, ceil_mode, count_include_pad}, Call());
      },
      "x"_a, "kernel"_a, nb::kw_only(), "stride"_a = nb::none(), "padding"_a = 0,
      "ceil_mode"_a = false, "count_include_pad"_a = true,
      "Like `max_pool2d`. Padding counts as zeros, or else is left out.");
  nb::enum_<Interpolation>(module, "Interpolation")
      .value("nearest", Interpolation::nearest)
      .value("bilinear", Interpolation::bilinear);
  module.def("adaptive_avg_pool2d", from_python(adaptive_avg_pool2d), "x"_a, "size"_a)
      .def("adaptive_max_pool2d", from_python(adaptive_max_pool2d), "x"_a, "size"_a)
      .def(
          "resize",
          [](const Tensor& x, Size2d size, Interpolation interpolation, bool align_corners) {
            return resize(x, size, {interpolation, align_corners}, Call());
          },
          "x"_a, "size"_a, nb::kw_only(), "interpolation"_a = ResizeOptions().interpolation,
          "align_corners"_a = ResizeOptions().align_corners);
}

void bind_fills(nb::module_& module) {
  module.def("fill_uniform", from_python(fill_uniform), "tensor"_a, "low"_a = 0.0, "high"_a = 1.0)
      .def("fill_normal", from_python(fill_normal), "tensor"_a, "mean"_a = 0.0, "deviation"_a = 1.0)
      .def("fill_bernoulli", from_python(fill_bernoulli), "tensor"_a, "probability"_a);
}

void bind_gradients(nb::module_& module) {
  module
      .def("track_gradient", from_python(track_gradient), "tensor"_a,
           "`tensor` as a starting point for gradients. It shares the memory, and not the history.")
      .def("stop_gradient", &stop_gradient, "tensor"_a, WithoutGil(),
           "`tensor` as a constant. It shares the memory.")
      .def(
          "gradients",
          [](const Tensor& loss, const std::vector<Tensor>& targets, bool keep_history,
             bool allow_unused) {
            return gradients(loss, targets, {keep_history, allow_unused}, Call());
          },
          "loss"_a, "targets"_a, nb::kw_only(), "keep_history"_a = false, "allow_unused"_a = false,
          R"(The gradient of `loss`, which has one element, for each of `targets`.

With `keep_history` the ops can be passed again, and a later loss may use these gradients.
With `allow_unused`, a target that the loss does not depend on gets zeros.)")
      .def(
          "pull_back",
          [](const Tensor& result, const Tensor& result_gradient,
             const std::vector<Tensor>& targets, bool keep_history, bool allow_unused) {
            return pull_back(result, result_gradient, targets, {keep_history, allow_unused},
                             Call());
          },
          "result"_a, "result_gradient"_a, "targets"_a, nb::kw_only(), "keep_history"_a = false,
          "allow_unused"_a = false,
          "`gradients` for a loss that lies elsewhere. They may share memory, so do not write "
          "them.");
}

}  // namespace

void bind_ops(nb::module_& module, nb::class_<Tensor>& tensor) {
  const Methods methods{&module, &tensor};
  bind_elementwise(module, methods);
  bind_factories(module);
  bind_operators(tensor);
  bind_in_place_operators(tensor);
  bind_views(module, methods);
  bind_indexing(module, methods);
  bind_reductions(module, methods);
  bind_losses(module);
  bind_matmuls(module);
  bind_norms(module);
  bind_resampling(module);
  bind_fills(module);
  bind_gradients(module);
}

}  // namespace reprise::python
