#include "ops/indexing/indexing.h"

#include <fmt/format.h>

#include <array>

#include "base/layout.h"
#include "ops/elementwise/copy.h"
#include "ops/elementwise/promotion.h"
#include "ops/kernel/operands.h"
#include "reprise/autocast.h"
#include "reprise/ops/indexing.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

void require_indices(const Call& call, const Tensor& indices) {
  if (indices.dtype() != DType::int32 && indices.dtype() != DType::int64) {
    call.reject(fmt::format("indices are int32 or int64, not {}", to_string(indices.dtype())));
  }
}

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

std::vector<Tensor> gather_gradients(const Backward& back, const Gather& op) {
  const Tensor& given = back.output_gradients[0];
  const Call call("gradient", {given}, back.where);
  const std::array inputs{dense(given, given.dtype(), back.where), back.inputs[1]};
  return {call.apply(make_op(ScatterAdd{.axis = op.axis, .site = op.site}), inputs,
                     dense_layout(call, back.inputs[0].shape(), DType::float32))};
}

Tensor gather_into(const Call& call, const Gather& op, const Tensor& x, const Tensor& indices,
                   const Shape& shape) {
  return call.apply(make_op(op), std::array{x, indices}, dense_layout(call, shape, x.dtype()),
                    [op](const Backward& back) { return gather_gradients(back, op); });
}

std::vector<Tensor> scatter_gradients(const Backward& back, const ScatterAdd& op) {
  const Tensor& given = back.output_gradients[0];
  const Tensor& indices = back.inputs[1];
  if (!back.wanted[0]) return {{}, {}, given};
  // An update whose index is out of range had no effect.
  const Call call("gradient", {given}, back.where);
  const Gather picks{.axis = op.axis, .site = op.site, .outside = 0};
  return {gather_into(call, picks, given, indices, indices.shape()), {}, given};
}

}  // namespace

Runs Runs::of(const Layout& table, int axis, const Layout& indices, const IndexGuard& guard) {
  std::array strides{indices.strides, table.strides};
  strides[1][axis] = 0;
  std::vector<Walk> walks = collapse(indices.shape, strides);
  std::int64_t width = 1;
  if (walks[0].inner_stride() == 0 && walks[1].inner_stride() == 1) {
    width = walks[0].inner_size();
    for (Walk& walk : walks) {
      walk.count /= width;
      if (--walk.rank == 0) walk = {};
    }
  }
  return {.indices = walks[0],
          .table = walks[1],
          .width = width,
          .axis_size = table.shape[axis],
          .axis_stride = table.strides[axis],
          .int64_indices = indices.dtype == DType::int64,
          .guard = guard};
}

bool Runs::has_packs_of(std::int64_t size) const {
  return width % size == 0 && axis_stride % size == 0 && table.inner_stride() % size == 0 &&
         table.runs_start_at_multiples_of(size);
}

void ScatterAdd::begin(const Launch& launch, std::size_t bytes) {
  if (launch.inputs.size() == 3) {
    launch.stream.copy(launch.outputs[0], launch.inputs[2], bytes);
  } else {
    launch.stream.clear(launch.outputs[0], bytes);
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
  const int along = ops::check_indices(call, x, axis, indices);
  const bool promotes =
      Autocast::current() && is_floating(x.dtype()) && is_floating(updates.dtype());
  if (!promotes) ops::require_same_dtype(call, x, updates);
  const DType dtype = ops::promoted(x.dtype(), updates.dtype());
  if (dtype == DType::uint8 || dtype == DType::boolean) {
    call.reject(fmt::format("it adds floating dtypes, int32 and int64, not {}", to_string(dtype)));
  }
  if (updates.shape() != indices.shape()) {
    call.reject(fmt::format("each of the updates {} needs one of the indices {}",
                            to_string(updates.shape()), to_string(indices.shape())));
  }
  // With an empty result, no kernel would run to report them.
  if (x.shape()[along] == 0 && indices.layout().element_count() > 0) {
    call.reject(fmt::format("no index is in range on axis {} of {}", along, to_string(x.shape())));
  }
  const Layout sums =
      ops::dense_layout(call, x.shape(), is_floating(dtype) ? DType::float32 : dtype);
  const std::array inputs{ops::dense(updates, dtype, where), indices,
                          ops::arranged(x, sums, where)};
  const ops::ScatterAdd op{.axis = along,
                           .site = ops::index_site("scatter_add", call.label(), "index")};
  const auto rule = [op](const ops::Backward& back) { return ops::scatter_gradients(back, op); };
  return ops::dense(call.apply(ops::make_op(op), inputs, sums, rule), dtype, where);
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

}  // namespace reprise
