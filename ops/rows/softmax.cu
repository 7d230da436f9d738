// Each kernel passes over a row twice, and finds it in the cache the second time.

#include "ops/rows/rows.h"
#include "ops/rows/team.cuh"

namespace reprise::ops {
namespace {

/// One thread's share of a row, which is empty past the last row. `T` may be const.
template <class T, int kWidth>
class Share {
 public:
  using Element = std::remove_const_t<T>;
  using Packed = Pack<Element, kWidth>;

  __device__ Share(T* operand, const RowLayout& rows, std::int64_t row, int team)
      : packs_(row < rows.starts.count ? rows.length / kWidth : 0),
        first_(packs_ > 0 ? operand + rows.starts.offset(row) : operand),
        stride_(kWidth == 1 ? rows.stride : kWidth),
        team_(team) {}

  /// Calls `visit(number of the pack, pack)`.
  template <class Visit>
  __device__ void for_each(const Visit& visit) const {
    for_each_pack<kWidth>(
        first_, teams::lane_in(team_), packs_, team_,
        [&](std::int64_t number) { return number * stride_; }, visit);
  }

  __device__ Packed load(std::int64_t number) const {
    return *reinterpret_cast<const Packed*>(first_ + number * stride_);
  }

  /// Stores `value(i)` in each lane `i` of a pack.
  template <class Value>
  __device__ void store(std::int64_t number, const Value& value) const {
    Packed pack;
    for (int i = 0; i < kWidth; ++i) pack.lane[i] = from_float<Element>(value(i));
    *reinterpret_cast<Packed*>(first_ + number * stride_) = pack;
  }

 private:
  std::int64_t packs_;
  T* first_;
  std::int64_t stride_;
  int team_;
};

struct Job {
  RowLayout input;
  RowLayout gradient;
  RowLayout output;
  bool logarithm = false;
  bool packed = false;
  teams::Grid grid;
};

template <class In, class Out, int kWidth>
__global__ void __launch_bounds__(teams::kMaxThreads)
    softmax_rows(const __grid_constant__ Job job, const In* input, Out* output) {
  const int team = job.grid.team;
  teams::for_each_row(job.input.starts.count, team, [&](std::int64_t row) {
    const Share<const In, kWidth> x(input, job.input, row, team);
    const Share<Out, kWidth> y(output, job.output, row, team);
    Normalizer own;
    x.for_each([&](std::int64_t, const Pack<In, kWidth>& pack) { teams::take_logits(own, pack); });
    const Normalizer normalizer = teams::merge_normalizers(own, team);
    const float adjustment = job.logarithm ? logf(normalizer.sum) : 1 / normalizer.sum;
    x.for_each([&](std::int64_t number, const Pack<In, kWidth>& pack) {
      y.store(number, [&](int i) {
        const float shifted = to_float(pack.lane[i]) - normalizer.largest;
        return job.logarithm ? shifted - adjustment : __expf(shifted) * adjustment;
      });
    });
  });
}

template <class In, class Out, int kWidth>
__global__ void __launch_bounds__(teams::kMaxThreads)
    softmax_gradient_rows(const __grid_constant__ Job job, const Out* results, const Out* gradients,
                          In* output) {
  const int team = job.grid.team;
  teams::for_each_row(job.input.starts.count, team, [&](std::int64_t row) {
    const Share<const Out, kWidth> ys(results, job.input, row, team);
    const Share<const Out, kWidth> dys(gradients, job.gradient, row, team);
    const Share<In, kWidth> dxs(output, job.output, row, team);
    float own = 0;
    dys.for_each([&](std::int64_t number, const Pack<Out, kWidth>& dy) {
      const Pack<Out, kWidth> y = ys.load(number);
      for (int i = 0; i < kWidth; ++i) {
        own += to_float(dy.lane[i]) * (job.logarithm ? 1.0f : to_float(y.lane[i]));
      }
    });
    const float total = teams::sum_team(own, team);
    dys.for_each([&](std::int64_t number, const Pack<Out, kWidth>& dy) {
      const Pack<Out, kWidth> y = ys.load(number);
      dxs.store(number, [&](int i) {
        const float result = to_float(y.lane[i]);
        const float gradient = to_float(dy.lane[i]);
        return job.logarithm ? gradient - __expf(result) * total : result * (gradient - total);
      });
    });
  });
}

Job job_of(const Signature& signature, int axis, bool logarithm, int width) {
  Job job{.input = RowLayout::of(signature.inputs.front(), axis),
          .gradient = RowLayout::of(signature.inputs.back(), axis),
          .output = RowLayout::of(signature.outputs[0], axis),
          .logarithm = logarithm};
  job.packed = signature.aligned && job.input.divides_into_packs(width) &&
               job.gradient.divides_into_packs(width) && job.output.divides_into_packs(width);
  job.grid = teams::Grid::of(job.input, job.input.length / (job.packed ? width : 1));
  return job;
}

}  // namespace

Kernel Softmax::cuda(const Device& /*device*/, const Signature& signature) const {
  const auto prepare = [&]<class In, class Out>(In, Out) {
    const Job job = job_of(signature, axis, logarithm, kPackWidth<Out>);
    auto* const kernel =
        job.packed ? softmax_rows<In, Out, kPackWidth<Out>> : softmax_rows<In, Out, 1>;
    return Kernel{.launch = [job, kernel](const Launch& launch) {
      enqueue(launch, kernel, job.grid.blocks, job.grid.threads, job,
              static_cast<const In*>(launch.inputs[0]), static_cast<Out*>(launch.outputs[0]));
    }};
  };
  return with_softmax_types(signature.inputs[0].dtype, signature.outputs[0].dtype, prepare);
}

Kernel SoftmaxGradient::cuda(const Device& /*device*/, const Signature& signature) const {
  const auto prepare = [&]<class In, class Out>(In, Out) {
    const Job job = job_of(signature, axis, logarithm, kPackWidth<Out>);
    auto* const kernel = job.packed ? softmax_gradient_rows<In, Out, kPackWidth<Out>>
                                    : softmax_gradient_rows<In, Out, 1>;
    return Kernel{.launch = [job, kernel](const Launch& launch) {
      enqueue(launch, kernel, job.grid.blocks, job.grid.threads, job,
              static_cast<const Out*>(launch.inputs[0]), static_cast<const Out*>(launch.inputs[1]),
              static_cast<In*>(launch.outputs[0]));
    }};
  };
  return with_softmax_types(signature.outputs[0].dtype, signature.inputs[0].dtype, prepare);
}

}  // namespace reprise::ops
