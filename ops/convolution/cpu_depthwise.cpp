// In each pass, a pixel of the output is a sum of products of the two inputs over a rectangle, with
// evenly spaced terms along both axes. So one loop serves all three, with vectors of channels. The
// workspace holds the filter with its channels last, or its gradient's sums over bands of rows.

#include "ops/convolution/cpu_depthwise.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "ops/kernel/cpu_vectors.h"
#include "ops/kernel/parallel.h"
#include "ops/kernel/wide_vectors.h"

namespace reprise::ops {
namespace {

constexpr std::int64_t kWidestVector = 16;
constexpr std::int64_t kBlockChannels = 64;

/// The terms of one position of the output along one axis. Offsets are in elements of each input.
struct Terms {
  std::int64_t count = 0;
  std::array<std::int64_t, 2> first{};
  std::array<std::int64_t, 2> step{};

  /// Where the next term lies in one input.
  void note(std::size_t input, std::int64_t offset) {
    if (count == 0) first[input] = offset;
    if (count == 1) step[input] = offset - first[input];
  }
};

/// For each position of the output along `axis`, from the result's positions in [begin, end).
std::vector<Terms> terms_along(const ConvolutionProblem& problem, std::size_t axis,
                               std::int64_t begin, std::int64_t end) {
  const Convolution& op = problem.op;
  const auto size = [&](Role role) { return problem.shape(role)[2 + axis]; };
  std::vector<Terms> all(size(op.computed));
  for (std::int64_t result = begin; result < end; ++result) {
    for (std::int64_t tap = 0; tap < size(Role::filter); ++tap) {
      const std::int64_t pixel =
          result * op.sweep.stride[axis] - op.sweep.padding[axis] + tap * op.sweep.dilation[axis];
      if (pixel < 0 || pixel >= size(Role::image)) continue;
      const std::array positions{pixel, tap, result};
      Terms& terms = all[positions[static_cast<std::size_t>(op.computed)]];
      for (const Role role : kRoles) {
        if (role == op.computed) continue;
        const std::size_t input = op.input_of(role);
        const std::int64_t offset = positions[static_cast<std::size_t>(role)] *
                                    problem.shape(Role::image)[1] *
                                    (axis == 0 ? problem.shape(role)[3] : 1);
        terms.note(input, offset);
      }
      ++terms.count;
    }
  }
  return all;
}

/// A task has one block of the channels. The shapes alone decide the tasks.
struct Problem : ConvolutionProblem {
  std::int64_t channels = shape(Role::image)[1];
  std::int64_t batch = shape(Role::image)[0];
  std::int64_t taps = shape(Role::filter)[2] * shape(Role::filter)[3];
  std::int64_t blocks = divide_up(channels, kBlockChannels);
  std::vector<Terms> columns = terms_along(*this, 1, 0, shape(Role::result)[3]);
  /// Of the output. The filter's gradient has all of its own for each band of the result's.
  std::vector<Terms> rows;
  std::int64_t bands = 1;

  explicit Problem(const ConvolutionProblem& problem) : ConvolutionProblem(problem) {
    const auto [count, depth, height, width] = shape(Role::result);
    // Each tap passes over a band again, and should find it in the cache.
    constexpr std::int64_t kBandPixels = 256;
    const std::int64_t band = sums_filter() ? divide_up(kBandPixels, width) : height;
    bands = divide_up(height, band);
    for (std::int64_t row = 0; row < height; row += band) {
      const std::vector<Terms> own = terms_along(*this, 0, row, std::min(height, row + band));
      rows.insert(rows.end(), own.begin(), own.end());
    }
  }

  [[nodiscard]] bool sums_filter() const { return op.computed == Role::filter; }
  /// Of the filter's gradient: each sums a range of all images' bands.
  [[nodiscard]] std::int64_t parts() const {
    constexpr std::int64_t kEnoughTasks = 128;
    return std::min(batch * bands, divide_up(kEnoughTasks, blocks));
  }
  [[nodiscard]] std::int64_t work() const { return batch * strides(Role::result)[0] * taps / 4; }
};

/// Stores `count` channels from the lanes of vectors, of which the last ends with the last channel.
template <int kWidth, std::size_t kCount, class Store>
void store_lanes(const std::array<float, kCount>& lanes, std::int64_t count, const Store& store) {
  constexpr int kWhole = kCount - kWidth;
#pragma omp simd
  for (int i = 0; i < kWhole; ++i) store(i, lanes[i]);
  if (count == kCount) {
#pragma omp simd
    for (int i = kWhole; i < kWhole + kWidth; ++i) store(i, lanes[i]);
  } else {
    for (std::int64_t i = kWhole; i < count; ++i) store(i, lanes[i + kCount - count]);
  }
}

/// One row of the output, from `kVectors` vectors of channels.
template <class Vectors, int kVectors, class T, class Store>
void sum_pixels(const std::array<const T*, 2> inputs, const Terms row,
                std::span<const Terms> columns, std::int64_t last, const Store& store) {
  using Vector = Vectors::Vector;
  // The last vector ends with the block, so it may reach back into channels before its own.
  const auto start = [last](int j) { return j + 1 < kVectors ? j * Vectors::kWidth : last; };
  for (std::size_t x = 0; x < columns.size(); ++x) {
    const Terms column = columns[x];
    std::array<Vector, kVectors> sums{};
    for (std::int64_t i = 0; i < row.count; ++i) {
      const T* const a = inputs[0] + row.first[0] + i * row.step[0] + column.first[0];
      const T* const b = inputs[1] + row.first[1] + i * row.step[1] + column.first[1];
      for (std::int64_t k = 0; k < column.count; ++k) {
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) {
          Vector left{};
          Vector right{};
          Vectors::load(left, a + k * column.step[0] + start(j));
          Vectors::load(right, b + k * column.step[1] + start(j));
          sums[j] += left * right;
        }
      }
    }
    std::array<float, kVectors * Vectors::kWidth> lanes{};
    std::memcpy(lanes.data(), sums.data(), sizeof lanes);
    store_lanes<Vectors::kWidth>(lanes, last + Vectors::kWidth,
                                 [&](std::int64_t i, float sum) { store(x, i, sum); });
  }
}

/// Calls `store(column, channel, sum)` for a block of the channels in one row of an image's output.
template <class Vectors, class T, class Store>
void sum_row(const Problem& p, const Launch& launch, std::int64_t image, const Terms& row,
             std::int64_t block, const Store& store) {
  const std::int64_t end = std::min(p.channels, (block + 1) * kBlockChannels);
  for (std::int64_t first = block * kBlockChannels; first < end; first += 4 * Vectors::kWidth) {
    std::array<const T*, 2> inputs{};
    for (const Role role : kRoles) {
      if (role == p.op.computed) continue;
      const std::size_t input = p.op.input_of(role);
      const auto [count, channels, height, width] = p.shape(role);
      inputs[input] = role == Role::filter ? static_cast<const T*>(launch.workspace) + first
                                           : static_cast<const T*>(launch.inputs[input]) +
                                                 image * height * width * channels + first;
    }
    const std::int64_t count = std::min<std::int64_t>(end - first, 4 * Vectors::kWidth);
    const auto with = [&]<int kVectors>() {
      Vectors::run([&] {
        sum_pixels<Vectors, kVectors>(inputs, row, p.columns, count - Vectors::kWidth,
                                      [store, first](std::int64_t x, std::int64_t i, float sum) {
                                        store(x, first + i, sum);
                                      });
      });
    };
    switch (divide_up(count, Vectors::kWidth)) {
      case 1:
        with.template operator()<1>();
        break;
      case 2:
        with.template operator()<2>();
        break;
      case 3:
        with.template operator()<3>();
        break;
      default:
        with.template operator()<4>();
    }
  }
}

template <class Vectors, class T>
void apply_filter(const Problem& p, const Launch& launch) {
  parallel_for(p.blocks, p.taps * kBlockChannels,
               [&](std::int64_t begin, std::int64_t end) noexcept {
                 const auto* const from = static_cast<const T*>(p.op.address(Role::filter, launch));
                 auto* const to = static_cast<T*>(launch.workspace);
                 const std::int64_t last = std::min(p.channels, end * kBlockChannels);
                 for (std::int64_t tap = 0; tap < p.taps; ++tap) {
                   for (std::int64_t i = begin * kBlockChannels; i < last; ++i) {
                     to[tap * p.channels + i] = from[i * p.taps + tap];
                   }
                 }
               });
  const std::int64_t height = std::ssize(p.rows);
  const std::int64_t tasks = p.batch * height * p.blocks;
  parallel_for(tasks, p.work() / tasks, [&](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t row = task / p.blocks;
      T* const to = static_cast<T*>(launch.outputs[0]) + row * std::ssize(p.columns) * p.channels;
      sum_row<Vectors, T>(p, launch, row / height, p.rows[row % height], task % p.blocks,
                          [to, channels = p.channels](std::int64_t x, std::int64_t i, float sum) {
                            to[x * channels + i] = from_float<T>(sum);
                          });
    }
  });
}

template <class Vectors, class T>
void sum_part(const Problem& p, const Launch& launch, std::int64_t part, std::int64_t block) {
  const auto [count, depth, height, width] = p.shape(Role::filter);
  float* const sums =
      static_cast<float*>(launch.workspace) + (part * p.blocks + block) * p.taps * kBlockChannels;
  std::fill_n(sums, p.taps * kBlockChannels, 0.0f);
  const std::int64_t all = p.batch * p.bands;
  for (std::int64_t band = part * all / p.parts(); band < (part + 1) * all / p.parts(); ++band) {
    for (std::int64_t y = 0; y < height; ++y) {
      sum_row<Vectors, T>(
          p, launch, band / p.bands, p.rows[band % p.bands * height + y], block,
          [sums, start = y * width - block](std::int64_t x, std::int64_t i, float sum) {
            sums[(start + x) * kBlockChannels + i] += sum;
          });
    }
  }
}

template <class Vectors, class T>
void sum_filter(const Problem& p, const Launch& launch) {
  const std::int64_t tasks = p.parts() * p.blocks;
  parallel_for(tasks, p.work() / tasks, [&](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t task = begin; task < end; ++task) {
      sum_part<Vectors, T>(p, launch, task / p.blocks, task % p.blocks);
    }
  });
  const std::int64_t runs = p.blocks * p.taps;
  const auto add_parts = [&](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t run = begin; run < end; ++run) {
      std::array<float, kBlockChannels> totals{};
      with_wide_vectors(
          [&totals, runs, parts = p.parts(),
           sums = static_cast<const float*>(launch.workspace) + run * kBlockChannels] {
            for (std::int64_t part = 0; part < parts; ++part) {
#pragma omp simd
              for (int i = 0; i < kBlockChannels; ++i) {
                totals[i] += sums[part * runs * kBlockChannels + i];
              }
            }
          });
      const std::int64_t first = run / p.taps * kBlockChannels;
      T* const to = static_cast<T*>(launch.outputs[0]) + first * p.taps + run % p.taps;
      for (std::int64_t i = 0; i < std::min(kBlockChannels, p.channels - first); ++i) {
        to[i * p.taps] = from_float<T>(totals[i]);
      }
    }
  };
  parallel_for(runs, p.parts() * kBlockChannels / 4, add_parts);
}

}  // namespace

std::optional<Kernel> depthwise_convolution(const ConvolutionProblem& problem) {
  const auto& filter = problem.shape(Role::filter);
  if (filter[1] != 1 || filter[0] != problem.op.sweep.groups || filter[0] < kWidestVector) {
    return std::nullopt;
  }
  const auto p = std::make_shared<const Problem>(problem);
  const auto run = with_floating_type(p->dtype, [&]<class T>(T) {
    return with_widest_vectors([&]<class Vectors>(Vectors) {
      return p->sums_filter() ? &sum_filter<Vectors, T> : &apply_filter<Vectors, T>;
    });
  });
  const std::size_t sums = p->parts() * p->blocks * p->taps * kBlockChannels;
  return Kernel{.launch = [p, run](const Launch& launch) { run(*p, launch); },
                .workspace_bytes = p->sums_filter() ? sums * sizeof(float) : p->bytes(Role::filter),
                .held_bytes = (p->rows.size() + p->columns.size()) * sizeof(Terms)};
}

}  // namespace reprise::ops
