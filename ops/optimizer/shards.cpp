#include "ops/optimizer/shards.h"

#include <algorithm>

#include "ops/view/pieces.h"
#include "record/issue.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/views.h"
#include "tensor/history.h"

namespace reprise::ops {
namespace {

std::vector<Layout> layouts_of(std::span<const Tensor> tensors) {
  std::vector<Layout> layouts(tensors.size());
  std::ranges::transform(tensors, layouts.begin(), &Tensor::layout);
  return layouts;
}

Tensor flat_view(const Tensor& x, SourceLine where) {
  return reshape(runtime::without_history(x), {x.layout().element_count()}, where);
}

// The elements of `x` from `first` on, as many as `shape` has.
Tensor elements_of(const Tensor& x, std::int64_t first, const Shape& shape, SourceLine where) {
  const std::int64_t end = first + Layout::dense(shape).element_count();
  return reshape(slice(flat_view(x, where), 0, first, end, where), shape, where);
}

// Makes one axis of tensors at rising offsets, with zeros between them.
class RowBuilder {
 public:
  explicit RowBuilder(const Call& call) : call_(&call) {}

  void add(const Tensor& x, std::int64_t offset) {
    const std::int64_t count = x.layout().element_count();
    if (count == 0) return;
    pad_to(offset);
    pieces_.push_back({.tensor = flat_view(x, call_->label().where), .size = count});
    end_ += count;
  }

  [[nodiscard]] Tensor finish(std::int64_t length, DType dtype) {
    if (pieces_.empty()) return full(call_->device(), {length}, 0, dtype, call_->label().where);
    pad_to(length);
    return join(*call_, "concat", pieces_, 0, Layout::dense({length}, dtype));
  }

 private:
  void pad_to(std::int64_t offset) {
    if (offset > end_) pieces_.push_back({.size = offset - end_});
    end_ = offset;
  }

  const Call* call_;
  std::vector<Piece> pieces_;
  std::int64_t end_ = 0;
};

}  // namespace

Shards::Shards(const DataParallel& options, std::span<const Tensor> parameters,
               bool splits_parameters)
    : ranks_(options.ranks),
      dtype_(options.dtype),
      parameters_(parameters.begin(), parameters.end()),
      partition_(
          layouts_of(parameters),
          {.ranks = ranks_.size(),
           .bucket_elements = static_cast<std::int64_t>(options.bucket_bytes / size_bytes(dtype_)),
           .splits_parameters = splits_parameters}) {}

Shape Shards::shape_of(std::size_t parameter) const {
  const Layout& whole = parameters_[parameter].layout();
  const std::int64_t count = partition_.share_of(parameter, ranks_.rank()).count;
  return count == whole.element_count() ? whole.shape : Shape{count};
}

std::vector<Tensor> Shards::of_parameters(SourceLine where) const {
  const Scope scope("shards", Phase::update);
  std::vector<Tensor> shards;
  shards.reserve(parameters_.size());
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const std::int64_t first = partition_.share_of(i, ranks_.rank()).first;
    shards.push_back(elements_of(parameters_[i], first, shape_of(i), where));
  }
  return shards;
}

std::vector<Tensor> Shards::reduce(std::span<const Tensor> gradients, SourceLine where) const {
  const Call call("bucket", ranks_.device(), where);
  // Only an empty gradient stays as it is.
  std::vector<Tensor> sums(gradients.begin(), gradients.end());
  for (const Partition::Bucket& bucket : partition_.buckets()) {
    RowBuilder all(call);
    for (const std::size_t i : bucket.parameters) {
      all.add(gradients[i], partition_.place_of(i).first);
    }
    const Tensor rows = reshape(all.finish(ranks_.size() * bucket.width, dtype_),
                                {ranks_.size(), bucket.width}, where);
    const Tensor row = reduce_scatter(ranks_, rows, Combination::sum, where);
    for (const std::size_t i : bucket.parameters) {
      sums[i] = elements_of(row, offset_in_row(i, bucket), shape_of(i), where);
    }
  }
  return sums;
}

void Shards::gather(std::span<const Tensor> shards, SourceLine where) const {
  const Scope scope("shards", Phase::update);
  const Call call("bucket", ranks_.device(), where);
  for (const Partition::Bucket& bucket : partition_.buckets()) {
    RowBuilder own(call);
    for (const std::size_t i : bucket.parameters) own.add(shards[i], offset_in_row(i, bucket));
    const DType dtype = parameters_[bucket.parameters.front()].dtype();
    const Tensor rows = all_gather(ranks_, own.finish(bucket.width, dtype), where);
    for (const std::size_t i : bucket.parameters) {
      const Tensor& parameter = parameters_[i];
      const Tensor values =
          elements_of(rows, partition_.place_of(i).first, parameter.shape(), where);
      assign(runtime::without_history(parameter), Term(values, where));
    }
  }
}

std::int64_t Shards::offset_in_row(std::size_t parameter, const Partition::Bucket& bucket) const {
  const std::int64_t offset = partition_.place_of(parameter).first - ranks_.rank() * bucket.width;
  return std::clamp<std::int64_t>(offset, 0, bucket.width);
}

}  // namespace reprise::ops
