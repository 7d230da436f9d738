// PyTorch's indexing by tensors, as indexing along one axis.

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "ops/base/operands.h"
#include "ops/formula/copy.h"
#include "ops/indexing/tables.h"
#include "reprise/ops/indexing.h"
#include "reprise/ops/views.h"
#include "tensor/storage.h"

namespace reprise {
namespace ops {
namespace {

/// By the first axis that each is for.
using GivenIndices = std::map<int, Tensor>;

bool is_mask(const GivenIndices::value_type& given) {
  return given.second.dtype() == DType::boolean;
}

GivenIndices given_indices(const Call& call, const Tensor& x, const std::vector<Tensor>& indices) {
  GivenIndices given;
  int axis = 0;
  for (const Tensor& own : indices) {
    if (own.defined()) given.emplace(axis, own);
    axis += own.defined() && own.dtype() == DType::boolean ? std::max(own.shape().rank(), 1) : 1;
  }
  if (given.empty()) call.reject("it needs a tensor of indices for at least one axis");
  if (axis > x.shape().rank()) {
    call.reject(fmt::format("{} has no {} axes to index", to_string(x.shape()), axis));
  }
  return given;
}

// Row-major positions among the indexed axes. Where an index is out of range that is -1 or, for a
// single axis, the index itself, so that the error names it.
Tensor positions_of(const Call& call, const Tensor& x, const GivenIndices& given) {
  Formula formula;
  const Value zero = formula.integer(0);
  Shape shape;
  Value joint = zero;
  Value is_inside = formula.integer(1);
  for (const auto& [axis, indices] : given) {
    require_indices(call, indices);
    shape = joint_shape(call, shape, indices.shape());
    const Value size = formula.integer(x.shape()[axis]);
    const Value raw = formula.read(indices);
    const Value own = select(both(raw < zero, raw >= -size), raw + size, raw);
    if (given.size() == 1) {
      return formula.evaluate(call, own, dense_layout(call, shape, DType::int64));
    }
    is_inside = both(is_inside, both(own >= zero, own < size));
    joint = joint * size + select(is_inside, own, zero);
  }
  return formula.evaluate(call, select(is_inside, joint, formula.integer(-1)),
                          dense_layout(call, shape, DType::int64));
}

// How many of the axes that have no indices stand before those of the indices in `x[indices]`.
int place_of_indices(const GivenIndices& given) {
  std::optional<int> place;
  for (int earlier = 0; const auto& [axis, indices] : given) {
    const int whole_before = axis - earlier++;
    if (indices.shape().rank() == 0) continue;
    if (place.value_or(whole_before) != whole_before) return 0;
    place = whole_before;
  }
  return place.value_or(0);
}

/// The elements `x[indices]` as entries of a table, in which the indexed axes are one. The others
/// keep their order in memory, so that what lies together in `x` moves together.
struct Selection {
  Tensor ordered;  ///< A view of `x` in the table's order of axes.
  Tensor table;    ///< A view too, if the strides allow one.
  int axis = 0;
  Tensor entries;              ///< For each element, its index along that axis.
  Shape shape;                 ///< Of the elements, in the table's order.
  std::vector<int> to_result;  ///< Permutes them into the order of `x[indices]`.
  IndexSite site{};

  Selection(const Call& call, std::string_view kind, const Tensor& x, const GivenIndices& given)
      : site(index_site(kind, call.label(),
                        given.size() == 1 ? "index" : "an index is out of range, so position")) {
    const SourceLine where = call.label().where;
    const Tensor positions = positions_of(call, x, given);
    std::vector<int> others;
    for (const std::int64_t own : axes_in_memory(x.shape(), {&x.layout(), 1})) {
      if (given.contains(static_cast<int>(own))) {
        axis = static_cast<int>(others.size());
      } else {
        others.push_back(static_cast<int>(own));
      }
    }
    std::vector<int> order = others;
    std::int64_t size = 1;
    for (int place = axis; const auto& [own, indices] : given) {
      order.insert(order.begin() + place++, own);
      size *= x.shape()[own];
    }
    const std::int64_t count = positions.layout().element_count();
    if (size == 0 && count > 0) {
      call.reject(fmt::format("no index is in range of {}", to_string(x.shape())));
    }
    const auto around = [&](const Shape& middle) {
      std::vector<std::int64_t> sizes(others.size());
      std::ranges::transform(others, sizes.begin(), [&](int own) { return x.shape()[own]; });
      sizes.insert(sizes.begin() + axis, middle.begin(), middle.end());
      return call.guard([&] { return Shape(sizes); });
    };
    ordered = permute(x, order, where);
    table = reshape(ordered, around({size}), where);
    Shape column{count};
    while (column.rank() < table.shape().rank() - axis) column.push_back(1);
    entries = broadcast_to(reshape(positions, column, where), around({count}), where);
    shape = around(positions.shape());

    const int added = positions.shape().rank();
    for (int own = 0; own < x.shape().rank(); ++own) {
      if (given.contains(own)) continue;
      const auto place = static_cast<int>(std::ranges::find(others, own) - others.begin());
      to_result.push_back(place < axis ? place : place + added);
    }
    for (int own = 0; own < added; ++own) {
      to_result.insert(to_result.begin() + place_of_indices(given) + own, axis + own);
    }
  }
};

// `values` in the dtype of `x`, without leading axes of size 1 beyond `rank`.
Tensor values_for(const Call& call, const Tensor& x, const Term& values, int rank) {
  if (values.is_number()) {
    Formula formula;
    return formula.evaluate(call, value_of(call, formula, values, x.dtype()),
                            Layout::dense({}, x.dtype()));
  }
  require_holds(call, x.dtype(), values.tensor().dtype());
  Tensor own = values.tensor();
  while (own.shape().rank() > rank && own.shape()[0] == 1) own = squeeze(own, 0, values.where());
  return own.dtype() == x.dtype() ? own : cast(own, x.dtype(), values.where());
}

void put_under_mask(const Call& call, const Tensor& x, int first, const Tensor& mask,
                    const Term& values) {
  const SourceLine where = values.where();
  const auto* const begin = x.shape().begin() + first;
  const auto* const end = begin + mask.shape().rank();
  if (!std::ranges::equal(mask.shape(), std::span(begin, end))) {
    call.reject(fmt::format("the mask {} does not fit {} from axis {} on", to_string(mask.shape()),
                            to_string(x.shape()), first));
  }
  const Shape later(std::span(end, x.shape().end()));
  const Tensor own = values_for(call, x, values, later.rank());
  if (own.shape().rank() > later.rank()) {
    call.reject(fmt::format(
        "a mask takes one value for all that it selects, which broadcasts to {}, and not {}: use "
        "where",
        to_string(later), to_string(own.shape())));
  }
  require_broadcasts(call, own.shape(), later);
  Shape chosen = mask.shape();
  while (chosen.rank() < x.shape().rank() - first) chosen.push_back(1);
  overwrite(x, {reprise::where(reshape(mask, chosen, where), {own, where}, x), where});
}

Call call_with_indices(std::string_view name, std::vector<Tensor> operands,
                       const std::vector<Tensor>& indices, SourceLine where) {
  std::ranges::copy_if(indices, std::back_inserter(operands), &Tensor::defined);
  return {name, operands, where};
}

}  // namespace
}  // namespace ops

Tensor index(const Tensor& x, const std::vector<Tensor>& indices, SourceLine where) {
  const ops::Call call = ops::call_with_indices("index", {x}, indices, where);
  const ops::GivenIndices given = ops::given_indices(call, x, indices);
  if (std::ranges::any_of(given, ops::is_mask)) {
    call.reject(
        "the shape of what a boolean mask selects depends on its values: use where, which keeps "
        "the shape, or integer indices");
  }
  const ops::Selection chosen(call, "index", x, given);
  const Tensor found = ops::gather_into(call, {.axis = chosen.axis, .site = chosen.site},
                                        chosen.table, chosen.entries, chosen.shape);
  return permute(found, chosen.to_result, where);
}

void index_put(const Tensor& x, const std::vector<Tensor>& indices, const Term& values) {
  using runtime::TensorAccess;
  const SourceLine where = values.where();
  const ops::Call call = ops::call_with_indices(
      "index_put", {x, values.is_number() ? x : values.tensor()}, indices, where);
  const ops::GivenIndices given = ops::given_indices(call, x, indices);
  ops::require_distinct_elements(call, x);
  if (std::ranges::any_of(given, ops::is_mask)) {
    if (given.size() > 1) call.reject("a boolean mask takes no other indices beside it: use where");
    ops::put_under_mask(call, x, given.begin()->first, given.begin()->second, values);
    return;
  }
  const ops::Selection chosen(call, "index_put", x, given);
  Shape shape;
  for (const int own : chosen.to_result) shape.push_back(chosen.shape[own]);
  const Tensor own = ops::values_for(call, x, values, shape.rank());
  ops::require_broadcasts(call, own.shape(), shape);
  const Tensor updates =
      permute(broadcast_to(own, shape, where), ops::inverse_order(chosen.to_result), where);
  ops::scatter_in_place(call, "index_put", {.axis = chosen.axis, .site = chosen.site}, chosen.table,
                        chosen.entries, reshape(updates, chosen.entries.shape(), where));
  if (TensorAccess::storage(chosen.table) != TensorAccess::storage(x)) {
    overwrite(chosen.ordered, {reshape(chosen.table, chosen.ordered.shape(), where), where});
  }
}

}  // namespace reprise
