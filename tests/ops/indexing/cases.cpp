#include "tests/ops/cases.h"

#include "reprise/ops/elementwise.h"
#include "reprise/ops/indexing.h"
#include "reprise/ops/views.h"

namespace reprise::test {
namespace {

Input indices_below(std::int64_t count, const Shape& shape, DType dtype) {
  return {.shape = shape, .low = 0, .high = static_cast<double>(count), .dtype = dtype};
}

Position redirected(Position position, int axis, const Array& indices) {
  position[axis] = static_cast<std::int64_t>(indices[position]);
  return position;
}

OpCase gather_of(std::string name, const Shape& shape, int axis, const Shape& picked, DType dtype) {
  const auto reference = [axis, picked](Ref x) {
    return tabulate(picked, [&](At p) { return x[0][redirected(p, axis, x[1])]; });
  };
  return {.name = std::move(name),
          .inputs = {{shape}, indices_below(shape[axis], picked, dtype)},
          .run = [axis](In x) { return gather(x[0], axis - x[0].shape().rank(), x[1]); },
          .reference = reference};
}

// `given` are the indices before they are broadcast to the updates.
OpCase scatter_of(std::string name, const Shape& shape, int axis, const Shape& updates,
                  const Shape& given) {
  const auto reference = [axis](Ref x) {
    Array sums = x[0];
    (void)tabulate(x[1].shape, [&](At p) {
      return sums.values[sums.index_of(redirected(p, axis, x[2]))] += x[1][p];
    });
    return sums;
  };
  return {.name = std::move(name),
          .inputs = {{shape}, {updates}, indices_below(shape[axis], given, DType::int64)},
          .run = [=](In x) { return scatter_add(x[0], axis, broadcast_to(x[2], updates), x[1]); },
          .reference = reference};
}

// No two indices along `axis` are equal, as a replaced update would have no gradient.
OpCase write_of(std::string name, const Shape& shape, int axis, const Shape& updates,
                const Shape& given) {
  const auto index_of = [=](std::int64_t place, double shift) {
    return (3 * place + static_cast<std::int64_t>(shift)) % shape[axis];
  };
  const auto reference = [=](Ref x) {
    Array written = x[0];
    (void)tabulate(x[1].shape, [&](At p) {
      Position target = p;
      target[axis] = index_of(p[axis], x[2][p]);
      return written.values[written.index_of(target)] = x[1][p];
    });
    return written;
  };
  const auto run = [=](In x) {
    Shape column{updates[axis]};
    for (int later = axis + 1; later < updates.rank(); ++later) column.push_back(1);
    const Tensor places =
        reshape(arange(x[0].device(), static_cast<double>(updates[axis])), column);
    const Tensor indices = remainder(places * 3 + x[2], shape[axis]);
    return scatter(x[0], axis, broadcast_to(indices, updates), x[1]);
  };
  return {.name = std::move(name),
          .inputs = {{shape}, {updates}, indices_below(shape[axis], given, DType::int64)},
          .run = run,
          .reference = reference};
}

OpCase slice_of(std::string name, const Shape& shape, int axis, std::int64_t size,
                const Shape& offsets, DType dtype) {
  const auto reference = [=](Ref x) {
    Shape picked = shape;
    picked[axis] = size;
    return tabulate(picked, [&](At p) {
      Position source = p;
      source[axis] += static_cast<std::int64_t>(x[1][p]);
      return x[0][source];
    });
  };
  return {.name = std::move(name),
          .inputs = {{shape}, indices_below(shape[axis] - size + 1, offsets, dtype)},
          .run = [=](In x) { return dynamic_slice(x[0], axis - shape.rank(), x[1], size); },
          .reference = reference};
}

OpCase update_of(std::string name, const Shape& shape, int axis, std::int64_t size,
                 const Shape& offsets, DType dtype) {
  const auto reference = [axis](Ref x) {
    Array written = x[0];
    (void)tabulate(x[1].shape, [&](At p) {
      Position target = p;
      target[axis] += static_cast<std::int64_t>(x[2][p]);
      return written.values[written.index_of(target)] = x[1][p];
    });
    return written;
  };
  const auto run = [axis](In x) {
    Tensor own = clone(x[0]);
    dynamic_update_slice(own, axis, x[2], x[1]);
    return own;
  };
  Shape update = shape;
  update[axis] = size;
  return {.name = std::move(name),
          .inputs = {{shape}, {update}, indices_below(shape[axis] - size + 1, offsets, dtype)},
          .run = run,
          .reference = reference};
}

OpCase embedding_of(std::string name, const Shape& indices, const Shape& table, DType dtype) {
  const auto reference = [](Ref x) {
    Shape shape = x[1].shape;
    shape.push_back(x[0].shape[1]);
    return tabulate(shape, [&](At p) {
      return x[0][{static_cast<std::int64_t>(x[1][{p.begin(), p.end() - 1}]), p.back()}];
    });
  };
  return {.name = std::move(name),
          .inputs = {{table}, indices_below(table[0], indices, dtype)},
          .run = [](In x) { return embedding(x[1], x[0]); },
          .reference = reference};
}

std::vector<OpCase> cases() {
  return {
      gather_of("gather down columns", {5, 7}, 0, {9, 7}, DType::int64),
      gather_of("gather along rows", {5, 7}, 1, {5, 1}, DType::int32),
      gather_of("gather from a part", {3, 4, 5}, 1, {2, 6, 3}, DType::int64),
      gather_of("gather from a vector", {7}, 0, {6000}, DType::int32),
      gather_of("gather nothing", {3, 4}, 1, {3, 0}, DType::int64),
      scatter_of("scatter along rows", {4, 5}, 1, {4, 9}, {4, 9}),
      scatter_of("scatter into a part", {3, 4, 5}, 0, {6, 2, 3}, {6, 2, 3}),
      scatter_of("scatter whole rows", {2, 3, 8}, 1, {2, 7, 8}, {2, 7, 1}),
      scatter_of("scatter to one place", {2, 4}, 1, {2, 6}, {2, 1}),
      scatter_of("scatter nothing", {3, 4}, 0, {0, 4}, {0, 4}),
      scatter_of("scatter few rows", {40, 8}, 0, {11, 8}, {11, 1}),
      scatter_of("scatter few odd rows", {40, 3}, 0, {11, 3}, {11, 1}),
      scatter_of("scatter few elements", {3, 20}, 1, {3, 9}, {3, 9}),
      write_of("write along rows", {4, 7}, 1, {4, 5}, {4, 1}),
      write_of("write into a part", {5, 4, 5}, 0, {4, 2, 3}, {1, 2, 3}),
      write_of("write whole rows", {2, 7, 8}, 1, {2, 5, 8}, {2, 1, 1}),
      write_of("write odd rows", {7, 6}, 0, {7, 6}, {1, 1}),
      write_of("write many", {1301}, 0, {1100}, {1}),
      write_of("write nothing", {4, 4}, 0, {0, 4}, {1, 4}),
      slice_of("slice of rows", {2, 9, 8}, 1, 3, {}, DType::int64),
      slice_of("slice of one column", {5, 7}, 1, 1, {1}, DType::int32),
      slice_of("slice of each member", {3, 2, 9, 5}, 2, 4, {3, 1, 1, 1}, DType::int32),
      slice_of("slice of all", {6}, 0, 6, {}, DType::int64),
      slice_of("slice of nothing", {3, 4}, 0, 0, {}, DType::int64),
      update_of("update of rows", {2, 9, 8}, 1, 3, {}, DType::int64),
      update_of("update of one column", {5, 7}, 1, 1, {1}, DType::int32),
      update_of("update of each member", {3, 2, 9, 5}, 2, 4, {3, 1, 1, 1}, DType::int32),
      update_of("update of all", {6}, 0, 6, {}, DType::int64),
      update_of("update of nothing", {3, 4}, 0, 0, {}, DType::int64),
      embedding_of("embedding of few rows", {9}, {50, 12}, DType::int64),
      embedding_of("embedding", {3, 5}, {7, 16}, DType::int64),
      embedding_of("embedding of an odd width", {11}, {4, 5}, DType::int32),
      embedding_of("embedding of width 1", {11}, {4, 1}, DType::int64),
      embedding_of("embedding of one index", {}, {4, 8}, DType::int64),
      embedding_of("embedding with many repeats", {4, 80}, {6, 136}, DType::int32),
      embedding_of("embedding of nothing", {2, 0}, {4, 8}, DType::int64),
  };
}

REPRISE_OP_CASES(Indexing, cases);

}  // namespace
}  // namespace reprise::test
