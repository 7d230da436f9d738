#include "ops/indexing/indexing.h"

#include <fmt/format.h>

#include <array>
#include <memory>
#include <utility>

#include "base/layout.h"
#include "device/device_state.h"
#include "ops/base/operands.h"
#include "ops/elementwise/promotion.h"
#include "ops/formula/copy.h"
#include "ops/indexing/tables.h"
#include "reprise/autocast.h"
#include "reprise/ops/indexing.h"
#include "reprise/ops/views.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/target.h"
#include "tensor/writes.h"

namespace reprise {
namespace ops {
namespace {

// Returns `axis` counted from the front.
int check_indices(const Call& call, const Tensor& x, int axis, const Tensor& indices) {
  require_indices(call, indices);
  const int along = call.guard([&] { return resolve_axis(axis, x.shape()); });
  bool fits = indices.shape().rank() == x.shape().rank();
  for (int other = 0; fits && other < x.shape().rank(); ++other) {
    fits = other == along || indices.shape()[other] <= x.shape()[other];
  }
  if (!fits) {
    call.reject(fmt::format("indices {} need the rank of {}, and no larger size but on axis {}",
                            to_string(indices.shape()), to_string(x.shape()), along));
  }
  return along;
}

Tensor dense(const Tensor& x, DType dtype, SourceLine where) {
  return arranged(x, Layout::dense(x.shape(), dtype), where);
}

// The kernels take any strides, and are fast where they read along the last axis.
Tensor in_rows(const Tensor& updates, DType dtype, SourceLine where) {
  const bool suits = updates.dtype() == dtype && updates.layout().strides[-1] <= 1;
  return suits ? updates : dense(updates, dtype, where);
}

// For few updates, a GPU widens only the elements that they touch, and not the whole table.
DType dtype_of_sums(const Tensor& updates, const Layout& table) {
  const Device& device = updates.device();
  const bool widens_few = runtime::target_of(device).is_gpu && !device.impl().deterministic() &&
                          updates.layout().element_count() <= table.element_count() / 2;
  return is_floating(updates.dtype()) && !widens_few ? DType::float32 : updates.dtype();
}

// Returns the settings of the op, and the dtype to which `x` and the updates promote.
std::pair<TableUpdate, DType> check_updates(const Call& call, std::string_view name,
                                            const Tensor& x, int axis, const Tensor& indices,
                                            const Tensor& updates) {
  const int along = check_indices(call, x, axis, indices);
  const bool promotes =
      Autocast::current() && is_floating(x.dtype()) && is_floating(updates.dtype());
  if (!promotes) require_same_dtype(call, x, updates);
  if (updates.shape() != indices.shape()) {
    call.reject(fmt::format("each of the updates {} needs one of the indices {}",
                            to_string(updates.shape()), to_string(indices.shape())));
  }
  // With an empty result, no kernel would run to report them.
  if (x.shape()[along] == 0 && indices.layout().element_count() > 0) {
    call.reject(fmt::format("no index is in range on axis {} of {}", along, to_string(x.shape())));
  }
  return {{.axis = along,
           .site = index_site(name, call.label(), "index"),
           .may_reuse_table = x.shape() != indices.shape()},
          promoted(x.dtype(), updates.dtype())};
}

std::vector<Tensor> gather_gradients(const Backward& back, const Gather& op) {
  const Tensor& given = back.output_gradients[0];
  const Tensor& indices = back.inputs[1];
  const Layout& table = back.inputs[0].layout();
  const Call call("gradient", {given}, back.where);
  const Tensor updates = reshape(given, indices.shape(), back.where);
  const std::array inputs{in_rows(updates, given.dtype(), back.where), indices};
  return {call.apply(make_op(ScatterAdd{{.axis = op.axis, .site = op.site}}), inputs,
                     dense_layout(call, table.shape, dtype_of_sums(given, table)))};
}

Tensor gradient_of_updates(const Backward& back, const TableUpdate& op) {
  if (!back.wanted[0]) return {};
  const Tensor& given = back.output_gradients[0];
  const Tensor& indices = back.inputs[1];
  // An update whose index is out of range had no effect.
  const Gather picks{.axis = op.axis, .site = op.site, .outside = 0};
  return gather_into(Call("gradient", {given}, back.where), picks, given, indices, indices.shape());
}

// An element that was replaced had no effect.
Tensor gradient_of_kept(const Backward& back, const Scatter& op) {
  if (!back.wanted[2]) return {};
  const Tensor& given = back.output_gradients[0];
  const Tensor& indices = back.inputs[1];
  const Call call("gradient", {given}, back.where);
  const Tensor zero = full(given.device(), {}, 0, given.dtype(), back.where);
  const Tensor table = dense(given, given.dtype(), back.where);
  const std::array inputs{broadcast_to(zero, indices.shape(), back.where), indices, table};
  return call.apply(make_op(op), inputs, dense_layout(call, given.shape(), given.dtype()));
}

GradientRule rule_of(const Scatter& op) {
  return [op](const Backward& back) {
    return std::vector{gradient_of_updates(back, op), Tensor(), gradient_of_kept(back, op)};
  };
}

// For each element of a slice of `size`, its index along `axis` in `x`. They are a tensor of their
// own, so that the offset may move on before a gradient is taken.
Tensor indices_from(const Call& call, const Tensor& x, int axis, const Tensor& offset,
                    std::int64_t size) {
  const SourceLine where = call.label().where;
  if (offset.dtype() != DType::int32 && offset.dtype() != DType::int64) {
    call.reject(fmt::format("an offset is int32 or int64, not {}", to_string(offset.dtype())));
  }
  if (size < 0 || size > x.shape()[axis]) {
    call.reject(
        fmt::format("no slice of {} fits on axis {} of {}", size, axis, to_string(x.shape())));
  }
  const bool is_one = offset.layout().element_count() == 1;
  bool fits = is_one || offset.shape().rank() == x.shape().rank();
  Shape own = x.shape();
  for (int other = 0; fits && other < own.rank(); ++other) {
    own[other] = is_one ? 1 : offset.shape()[other];
    fits = own[other] == 1 || (other != axis && own[other] == x.shape()[other]);
  }
  if (!fits) {
    call.reject(fmt::format(
        "an offset has one element, or broadcasts to {} with its rank and one element on axis {}, "
        "but it is {}",
        to_string(x.shape()), axis, to_string(offset.shape())));
  }
  Formula formula;
  const Value start = formula.read(reshape(offset, own, where));
  Shape whole = x.shape();
  whole[axis] = own[axis] = size;
  const Call count("indices", {offset}, where);
  return broadcast_to(formula.evaluate(count, size == 1 ? start : start + formula.position(axis),
                                       dense_layout(call, own, DType::int64)),
                      whole, where);
}

// The history that `op` would give a copy of the table, without that copy.
Tensor history_of(const Call& call, std::string_view kind, const Scatter& op,
                  std::span<const Tensor> inputs) {
  const Layout layout = dense_layout(call, inputs[2].shape(), inputs[2].dtype());
  Tensor result = runtime::TensorAccess::make(
      std::make_shared<runtime::Storage>(call.device(), call.label(), layout.extent_bytes(),
                                         "was written in place"),
      layout);
  runtime::remember(kind, call.label(), inputs, {&result, 1}, rule_of(op));
  return result;
}

}  // namespace

void require_indices(const Call& call, const Tensor& indices) {
  if (indices.dtype() != DType::int32 && indices.dtype() != DType::int64) {
    call.reject(fmt::format("indices are int32 or int64, not {}", to_string(indices.dtype())));
  }
}

Tensor gather_into(const Call& call, const Gather& op, const Tensor& x, const Tensor& indices,
                   const Shape& shape) {
  return call.apply(make_op(op), std::array{x, indices}, dense_layout(call, shape, x.dtype()),
                    [op](const Backward& back) { return gather_gradients(back, op); });
}

void scatter_in_place(const Call& call, std::string_view kind, const TableUpdate& place,
                      const Tensor& x, const Tensor& indices, const Tensor& updates) {
  const SourceLine where = call.label().where;
  const Tensor apart = runtime::overlap(x, updates) ? clone(updates, where) : updates;
  const std::array inputs{in_rows(apart, x.dtype(), where), indices, x};
  const Scatter op{{.axis = place.axis, .site = place.site, .may_reuse_table = true}};
  runtime::remember_write(kind, call.label(), x, history_of(call, kind, op, inputs),
                          [&] { call.apply_in_place(make_op(op), inputs, {&x, 1}); });
}

Runs Runs::of(const Layout& table, int axis, const Layout& indices, const Strides& values,
              const IndexGuard& guard) {
  std::array strides{indices.strides, table.strides, values};
  strides[1][axis] = 0;
  std::vector<IndexMap> maps = collapse(indices.shape, strides);
  std::int64_t width = 1;
  if (maps[0].inner_stride() == 0 && maps[1].inner_stride() == 1 && maps[2].inner_stride() == 1) {
    width = maps[0].inner_size();
    for (IndexMap& map : maps) {
      map.count /= width;
      if (--map.rank == 0) map = {};
    }
  }
  return {.indices = maps[0],
          .table = maps[1],
          .values = maps[2],
          .width = width,
          .axis_size = table.shape[axis],
          .axis_stride = table.strides[axis],
          .int64_indices = indices.dtype == DType::int64,
          .guard = guard};
}

bool Runs::has_packs_of(std::int64_t size) const {
  const auto is_aligned = [size](const IndexMap& map) {
    return map.inner_stride() % size == 0 && map.runs_start_at_multiples_of(size);
  };
  return width % size == 0 && axis_stride % size == 0 && is_aligned(table) && is_aligned(values);
}

Runs Gather::runs(const Device& device, const Signature& signature) const {
  const Layout& indices = signature.inputs[1];
  const Layout output = Layout::dense(indices.shape, signature.outputs[0].dtype);
  return Runs::of(signature.inputs[0], axis, indices, output.strides, IndexGuard::of(device, site));
}

Runs TableUpdate::runs(const Device& device, const Signature& signature) const {
  return Runs::of(signature.outputs[0], axis, signature.inputs[1], signature.inputs[0].strides,
                  IndexGuard::of(device, site));
}

void TableUpdate::begin(const Launch& launch, std::size_t bytes) {
  if (launch.inputs.size() < 3) {
    launch.stream.clear(launch.outputs[0], bytes);
  } else if (launch.inputs[2] != launch.outputs[0]) {
    launch.stream.copy(launch.outputs[0], launch.inputs[2], bytes);
  }
}

double ScatterAdd::flops(const Signature& signature) {
  return static_cast<double>(signature.inputs[0].element_count());
}

}  // namespace ops

Tensor gather(const Tensor& x, int axis, const Tensor& indices, SourceLine where) {
  const ops::Call call("gather", {x, indices}, where);
  const ops::Gather op{.axis = ops::check_indices(call, x, axis, indices),
                       .site = ops::index_site("gather", call.label(), "index")};
  return ops::gather_into(call, op, x, indices, indices.shape());
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& indices, const Tensor& updates,
                   SourceLine where) {
  const ops::Call call("scatter_add", {x, indices, updates}, where);
  const auto [settings, dtype] = ops::check_updates(call, "scatter_add", x, axis, indices, updates);
  if (dtype == DType::uint8 || dtype == DType::boolean) {
    call.reject(fmt::format("it adds floating dtypes, int32 and int64, not {}", to_string(dtype)));
  }
  const Tensor terms = ops::in_rows(updates, dtype, where);
  const Layout sums = ops::dense_layout(call, x.shape(), ops::dtype_of_sums(terms, x.layout()));
  const std::array inputs{terms, indices, ops::arranged(x, sums, where)};
  const ops::ScatterAdd op{settings};
  const auto rule = [op](const ops::Backward& back) {
    return std::vector{ops::gradient_of_updates(back, op), Tensor(), back.output_gradients[0]};
  };
  return ops::dense(call.apply(ops::make_op(op), inputs, sums, rule), dtype, where);
}

Tensor scatter(const Tensor& x, int axis, const Tensor& indices, const Tensor& updates,
               SourceLine where) {
  const ops::Call call("scatter", {x, indices, updates}, where);
  const auto [settings, dtype] = ops::check_updates(call, "scatter", x, axis, indices, updates);
  const std::array inputs{ops::in_rows(updates, dtype, where), indices,
                          ops::dense(x, dtype, where)};
  const ops::Scatter op{settings};
  return call.apply(ops::make_op(op), inputs, ops::dense_layout(call, x.shape(), dtype),
                    ops::rule_of(op));
}

Tensor dynamic_slice(const Tensor& x, int axis, const Tensor& offset, std::int64_t size,
                     SourceLine where) {
  const ops::Call call("dynamic_slice", {x, offset}, where);
  const ops::Gather op{.axis = call.guard([&] { return resolve_axis(axis, x.shape()); }),
                       .site = ops::index_site("dynamic_slice", call.label(), "index")};
  const Tensor indices = ops::indices_from(call, x, op.axis, offset, size);
  return ops::gather_into(call, op, x, indices, indices.shape());
}

void dynamic_update_slice(const Tensor& x, int axis, const Tensor& offset, const Tensor& update,
                          SourceLine where) {
  const ops::Call call("dynamic_update_slice", {x, offset, update}, where);
  const int along = call.guard([&] { return resolve_axis(axis, x.shape()); });
  if (!is_floating(x.dtype()) || !is_floating(update.dtype())) {
    ops::require_same_dtype(call, x, update);
  }
  Shape shape = x.shape();
  if (update.shape().rank() == shape.rank()) shape[along] = update.shape()[along];
  if (update.shape() != shape) {
    call.reject(fmt::format("an update has the shape of {} but on axis {}, and {} has not",
                            to_string(x.shape()), along, to_string(update.shape())));
  }
  ops::require_distinct_elements(call, x);
  const Tensor indices = ops::indices_from(call, x, along, offset, shape[along]);
  const ops::IndexSite site = ops::index_site("dynamic_update_slice", call.label(), "index");
  ops::scatter_in_place(call, "dynamic_update_slice", {.axis = along, .site = site}, x, indices,
                        update);
}

Tensor embedding(const Tensor& indices, const Tensor& table, SourceLine where) {
  const ops::Call call("embedding", {indices, table}, where);
  ops::require_indices(call, indices);
  if (table.shape().rank() != 2) {
    call.reject(fmt::format("a table is [count, width], not {}", to_string(table.shape())));
  }
  const std::int64_t count = indices.layout().element_count();
  const std::int64_t width = table.shape()[1];
  Shape shape = indices.shape();
  call.guard([&] { shape.push_back(width); });
  const Tensor repeated = broadcast_to(reshape(indices, {count, 1}, where), {count, width}, where);
  const ops::Gather op{.axis = 0, .site = ops::index_site("embedding", call.label(), "index")};
  return ops::gather_into(call, op, table, repeated, shape);
}

Tensor one_hot(const Tensor& indices, std::int64_t classes, DType dtype, SourceLine where) {
  const ops::Call call("one_hot", {indices}, where);
  ops::require_indices(call, indices);
  if (classes < 1) call.reject(fmt::format("it needs at least one class, not {}", classes));
  Shape shape = indices.shape();
  call.guard([&] { shape.push_back(classes); });
  const Tensor places = unsqueeze(indices, -1, where);
  const Tensor ones = broadcast_to(full(call.device(), {}, 1, dtype, where), places.shape(), where);
  const std::array inputs{ones, places, full(call.device(), shape, 0, dtype, where)};
  const ops::Scatter op{{.axis = shape.rank() - 1,
                         .site = ops::index_site("one_hot", call.label(), "index"),
                         .may_reuse_table = shape != places.shape()}};
  return call.apply(ops::make_op(op), inputs, inputs[2].layout());
}

}  // namespace reprise
