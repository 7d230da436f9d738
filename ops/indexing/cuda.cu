#include <cub/device/device_radix_sort.cuh>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/layout.h"
#include "device/device_state.h"
#include "ops/indexing/cuda_runs.cuh"
#include "ops/kernel/cuda_launch.cuh"

namespace reprise::ops {
namespace {

using Place = PackedRuns::Place;

constexpr int kThreads = 256;
/// The packs that one thread moves. Each waits for its index first, so one would not fill the bus.
constexpr int kMoved = 4;
/// The neighbouring runs that one thread adds. Those with one index share an atomic addition, which
/// spares the row of a padding token, or a table of few rows, most of its traffic.
constexpr int kMerged = 8;
/// The floats of the widest atomic addition.
constexpr int kAtomicWidth = 4;

using Moves = Turns<kMoved>;

dim3 blocks_for(std::int64_t items) {
  return {static_cast<unsigned>(divide_up(items, kThreads))};
}

__device__ std::int64_t own_item() {
  return std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
}

/// The bytes that one instruction moves, whatever elements they hold.
template <class Function>
void with_word_type(std::size_t bytes, const Function& function) {
  if (bytes == 16) return function(uint4{});
  if (bytes == 8) return function(std::uint64_t{});
  if (bytes == 4) return function(std::uint32_t{});
  if (bytes == 2) return function(std::uint16_t{});
  return function(std::uint8_t{});
}

bool is_multiple(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

// It goes by the addresses, as `Signature::aligned` is also false for a column of a batch's
// indices.
std::size_t widest_word_bytes(const Runs& runs, std::size_t element_bytes, const Launch& launch) {
  std::size_t bytes = sizeof(uint4);
  while (bytes > element_bytes &&
         !(runs.has_packs_of(static_cast<std::int64_t>(bytes / element_bytes)) &&
           is_multiple(launch.inputs[0], bytes) && is_multiple(launch.outputs[0], bytes))) {
    bytes /= 2;
  }
  return bytes;
}

template <class Word>
__device__ void gather_own_words(const PackedRuns& runs, const Moves& moves, const Word* table,
                                 const void* indices, Word outside, Word* output) {
  Place places[kMoved];
  const int count = moves.find(runs, indices, own_item(), places);
  if (count == 0) return;
  Word words[kMoved];
#pragma unroll
  for (int k = 0; k < kMoved; ++k) {
    words[k] = outside;
    if (runs.is_inside(places[k])) words[k] = table[runs.target(places[k])];
  }
#pragma unroll
  for (int k = 0; k < kMoved; ++k) {
    if (k == count) return;
    output[places[k].value] = words[k];
    if (!runs.is_inside(places[k])) runs.report(places[k]);
  }
}

/// The arguments of one gather.
template <class Word>
struct Lookup {
  PackedRuns runs;
  Moves moves;
  const Word* table;
  const void* indices;
  Word outside;
  Word* output;
};

template <class Word, std::size_t kCount>
struct Lookups {
  Lookup<Word> of[kCount];
};

// Each row of the grid has a gather.
template <class Word, std::size_t kCount>
__global__ void gather_words(const __grid_constant__ Lookups<Word, kCount> lookups) {
  const Lookup<Word>& own = lookups.of[kCount == 1 ? 0 : blockIdx.y];
  gather_own_words(own.runs, own.moves, own.table, own.indices, own.outside, own.output);
}

// With `kAdds`, a word is one update.
template <bool kAdds, class Word, class Element>
__global__ void update_words(const __grid_constant__ PackedRuns runs, Moves moves,
                             const Word* updates, const void* indices, Element* output) {
  Place places[kMoved];
  const int count = moves.find(runs, indices, own_item(), places);
  if (count == 0) return;
  Word words[kMoved];
#pragma unroll
  for (int k = 0; k < kMoved; ++k) words[k] = updates[places[k].value];
#pragma unroll
  for (int k = 0; k < kMoved; ++k) {
    if (k == count) return;
    if (!runs.is_inside(places[k])) {
      runs.report(places[k]);
    } else if constexpr (kAdds) {
      atomicAdd(output + runs.target(places[k]), as_term(words[k]));
    } else {
      output[runs.target(places[k])] = words[k];
    }
  }
}

template <bool kAdds, class Word, class Element>
void enqueue_updates(const Launch& launch, const PackedRuns& runs, void* output) {
  const Moves moves(runs);
  enqueue(launch, update_words<kAdds, Word, Element>, blocks_for(moves.threads), kThreads, runs,
          moves, static_cast<const Word*>(launch.inputs[0]), launch.inputs[1],
          static_cast<Element*>(output));
}

template <class Sum, int kWidth>
__device__ void add_atomically(Pack<Sum, kWidth>* sums, const Pack<Sum, kWidth>& terms) {
#if __CUDA_ARCH__ >= 900
  if constexpr (kWidth == kAtomicWidth && std::is_same_v<Sum, float>) {
    atomicAdd(reinterpret_cast<float4*>(sums),
              make_float4(terms.lane[0], terms.lane[1], terms.lane[2], terms.lane[3]));
  } else
#endif
  {
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) atomicAdd(sums->lane + lane, terms.lane[lane]);
  }
}

// A thread has one column of packs, in `kMerged` neighbouring runs.
template <class T, int kWidth>
__global__ void add_packs(const __grid_constant__ PackedRuns runs, const Pack<T, kWidth>* updates,
                          const void* indices, Pack<SumOf<T>, kWidth>* output) {
  const std::int64_t group = runs.packs.quotient(own_item());
  const std::int64_t column = own_item() - group * runs.packs.value;
  const std::int64_t first = group * kMerged;
  if (first >= runs.count) return;
  Place places[kMerged];
  Pack<T, kWidth> packs[kMerged];
#pragma unroll
  for (int k = 0; k < kMerged; ++k) {
    places[k] = runs.place_of(indices, first + k < runs.count ? first + k : first, column);
    packs[k] = updates[places[k].value];
  }
  std::int64_t pending = Runs::kOutside;
  Pack<SumOf<T>, kWidth> sum{};
#pragma unroll
  for (int k = 0; k < kMerged; ++k) {
    if (first + k >= runs.count) break;
    if (!runs.is_inside(places[k])) {
      runs.report(places[k]);
      continue;
    }
    const std::int64_t target = runs.target(places[k]);
    const bool continues = target == pending;
    if (!continues && pending != Runs::kOutside) add_atomically(output + pending, sum);
    pending = target;
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      const SumOf<T> term = as_term(packs[k].lane[lane]);
      sum.lane[lane] = continues ? sum.lane[lane] + term : term;
    }
  }
  if (pending != Runs::kOutside) add_atomically(output + pending, sum);
}

// Casts the packs that the indices point to. Threads that share one write the same bits.
template <class From, class To, int kWidth>
__global__ void cast_touched(const __grid_constant__ PackedRuns runs,
                             const Pack<From, kWidth>* from, const void* indices,
                             Pack<To, kWidth>* to) {
  if (own_item() >= runs.pack_count()) return;
  const Place place = runs.place_of(indices, own_item());
  if (!runs.is_inside(place)) return;
  const Pack<From, kWidth> given = from[runs.target(place)];
  Pack<To, kWidth> result;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    result.lane[lane] = from_float<To>(to_float(given.lane[lane]));
  }
  to[runs.target(place)] = result;
}

template <class T, int kWidth>
void enqueue_sums(const Launch& launch, const PackedRuns& runs, void* sums) {
  if constexpr (kWidth == 1) {
    // Runs of single elements are read fastest by neighbouring threads.
    if (runs.packs.value == 1) return enqueue_updates<true, T, SumOf<T>>(launch, runs, sums);
  }
  enqueue(launch, add_packs<T, kWidth>,
          blocks_for(divide_up(runs.count, kMerged) * runs.packs.value), kThreads, runs,
          static_cast<const Pack<T, kWidth>*>(launch.inputs[0]), launch.inputs[1],
          static_cast<Pack<SumOf<T>, kWidth>*>(sums));
}

template <class From, class To, int kWidth>
void enqueue_cast(const Launch& launch, const PackedRuns& runs, const void* from, void* to) {
  enqueue(launch, cast_touched<From, To, kWidth>, blocks_for(runs.pack_count()), kThreads, runs,
          static_cast<const Pack<From, kWidth>*>(from), launch.inputs[1],
          static_cast<Pack<To, kWidth>*>(to));
}

// A narrow output has its sums in the workspace, of which only the touched elements are used.
template <class T, int kWidth>
void add_in_any_order(const Launch& launch, const Runs& runs, bool is_narrow) {
  const PackedRuns packed = PackedRuns::of(runs, kWidth);
  if constexpr (sizeof(T) == 2) {
    if (is_narrow) {
      enqueue_cast<T, float, kWidth>(launch, packed, launch.outputs[0], launch.workspace);
      enqueue_sums<T, kWidth>(launch, packed, launch.workspace);
      enqueue_cast<float, T, kWidth>(launch, packed, launch.workspace, launch.outputs[0]);
      return;
    }
  }
  enqueue_sums<T, kWidth>(launch, packed, launch.outputs[0]);
}

template <class T>
Kernel atomic_kernel(const Runs& runs, const Layout& output) {
  const std::size_t bytes = output.extent_bytes();
  const bool is_narrow = size_bytes(output.dtype) < sizeof(float);
  const auto run = [=](const Launch& launch) {
    TableUpdate::begin(launch, bytes);
    if constexpr (!std::is_integral_v<T>) {
      if (runs.has_packs_of(kAtomicWidth) &&
          is_multiple(launch.inputs[0], kAtomicWidth * sizeof(T)) &&
          is_multiple(launch.outputs[0], sizeof(float4))) {
        return add_in_any_order<T, kAtomicWidth>(launch, runs, is_narrow);
      }
    }
    add_in_any_order<T, 1>(launch, runs, is_narrow);
  };
  return {.launch = run, .workspace_bytes = is_narrow ? 2 * bytes : 0};
}

// The runs in the order of their starts in the table. The sort is stable, so those with one start
// are in the order of their indices, in which the CPU takes them.
struct SortedRuns {
  /// One more than the start, so that zero stands for an index out of range.
  const std::uint64_t* keys;
  /// The offset of each among the updates.
  const std::int64_t* values;
  std::int64_t count;
  InvariantDivisor width;
};

__global__ void list_runs(const __grid_constant__ PackedRuns runs, const void* indices,
                          std::uint64_t* keys, std::int64_t* values) {
  const std::int64_t run = own_item();
  if (run >= runs.count) return;
  const Place place = runs.place_of(indices, run, 0);
  keys[run] = runs.is_inside(place) ? static_cast<std::uint64_t>(runs.target(place)) + 1 : 0;
  values[run] = place.value;
  if (!runs.is_inside(place)) runs.report(place);
}

// The threads of the first run of each key add all the runs of that key.
template <class T>
__global__ void add_sorted(SortedRuns runs, const T* updates, float* output) {
  const std::int64_t first = runs.width.quotient(own_item());
  const std::int64_t column = own_item() - first * runs.width.value;
  if (first >= runs.count) return;
  const std::uint64_t key = runs.keys[first];
  if (key == 0 || (first > 0 && runs.keys[first - 1] == key)) return;
  float sum = output[key - 1 + column];
  for (std::int64_t at = first; at < runs.count && runs.keys[at] == key; ++at) {
    sum += to_float(updates[runs.values[at] + column]);
  }
  output[key - 1 + column] = sum;
}

// Only the last run of each key is written.
template <class T>
__global__ void write_sorted(SortedRuns runs, const T* updates, T* output) {
  const std::int64_t run = runs.width.quotient(own_item());
  const std::int64_t column = own_item() - run * runs.width.value;
  if (run >= runs.count) return;
  const std::uint64_t key = runs.keys[run];
  if (key == 0 || (run + 1 < runs.count && runs.keys[run + 1] == key)) return;
  output[key - 1 + column] = updates[runs.values[run] + column];
}

template <class Update, class Element>
Kernel ordered_kernel(const Runs& runs, const Layout& output,
                      void (*apply)(SortedRuns, const Update*, Element*)) {
  const PackedRuns packed = PackedRuns::of(runs, 1);
  const std::int64_t count = runs.count();
  const std::size_t bytes = output.extent_bytes();
  const auto bits = static_cast<int>(std::bit_width(bytes / sizeof(Element)));
  const std::size_t list_bytes = align_up(count * sizeof(std::int64_t), kBlockAlignment);
  std::size_t sort_bytes = 0;
  cub::DoubleBuffer<std::uint64_t> no_keys;
  cub::DoubleBuffer<std::int64_t> no_values;
  cuda::check(
      cub::DeviceRadixSort::SortPairs(nullptr, sort_bytes, no_keys, no_values, count, 0, bits),
      "cub::DeviceRadixSort::SortPairs");

  const auto run = [=](const Launch& launch) {
    const auto list = [&](std::size_t index) -> void* {
      return static_cast<std::byte*>(launch.workspace) + index * list_bytes;
    };
    cub::DoubleBuffer<std::uint64_t> keys(static_cast<std::uint64_t*>(list(0)),
                                          static_cast<std::uint64_t*>(list(1)));
    cub::DoubleBuffer<std::int64_t> values(static_cast<std::int64_t*>(list(2)),
                                           static_cast<std::int64_t*>(list(3)));
    TableUpdate::begin(launch, bytes);
    enqueue(launch, list_runs, blocks_for(count), kThreads, packed, launch.inputs[1],
            keys.Current(), values.Current());
    std::size_t room = sort_bytes;
    cuda::check(cub::DeviceRadixSort::SortPairs(list(4), room, keys, values, count, 0, bits,
                                                cuda::native(launch.stream)),
                "cub::DeviceRadixSort::SortPairs");
    const SortedRuns sorted{keys.Current(), values.Current(), count, packed.packs};
    enqueue(launch, apply, blocks_for(packed.pack_count()), kThreads, sorted,
            static_cast<const Update*>(launch.inputs[0]), static_cast<Element*>(launch.outputs[0]));
  };
  return {.launch = run, .workspace_bytes = 4 * list_bytes + sort_bytes};
}

Kernel without_updates(const Layout& output) {
  const std::size_t bytes = output.extent_bytes();
  return {.launch = [bytes](const Launch& launch) { TableUpdate::begin(launch, bytes); }};
}

template <class T>
Kernel sum_kernel(const Device& device, const Runs& runs, const Layout& output) {
  // A sum of integers is the same in any order.
  if constexpr (!std::is_integral_v<T>) {
    if (device.impl().deterministic()) return ordered_kernel(runs, output, add_sorted<T>);
  }
  return atomic_kernel<T>(runs, output);
}

// A word of nothing but `element`.
template <class T>
uint4 repeated(T element) {
  uint4 word;
  for (std::size_t at = 0; at < sizeof(word); at += sizeof(T)) {
    std::memcpy(reinterpret_cast<char*>(&word) + at, &element, sizeof(T));
  }
  return word;
}

template <std::size_t kCount>
Kernel gather_kernel(std::span<const Gather> members, const Device& device,
                     const Signature& signature) {
  const DType dtype = signature.inputs[0].dtype;
  std::vector<Runs> runs;
  std::vector<uint4> missing;
  for (std::size_t i = 0; i < members.size(); ++i) {
    runs.push_back(
        members[i].runs(device, {.inputs = {signature.inputs[2 * i], signature.inputs[2 * i + 1]},
                                 .outputs = {signature.outputs[i]}}));
    missing.push_back(with_element_type(dtype, [&](auto element) {
      return repeated(members[i].template outside_as<decltype(element)>());
    }));
  }
  return {.launch = [=, element_bytes = size_bytes(dtype)](const Launch& launch) {
    if (runs.front().count() == 0) return;
    std::size_t word_bytes = sizeof(uint4);
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const Launch own{launch.stream, launch.inputs.subspan(2 * i), launch.outputs.subspan(i),
                       nullptr};
      word_bytes = std::min(word_bytes, widest_word_bytes(runs[i], element_bytes, own));
    }
    with_word_type(word_bytes, [&](auto word) {
      using Word = decltype(word);
      Lookups<Word, kCount> lookups{};
      std::int64_t threads = 0;
      for (std::size_t i = 0; i < runs.size(); ++i) {
        std::memcpy(&word, &missing[i], sizeof(Word));
        const PackedRuns packed = PackedRuns::of(runs[i], sizeof(Word) / element_bytes);
        lookups.of[i] = {packed,
                         Moves(packed),
                         static_cast<const Word*>(launch.inputs[2 * i]),
                         launch.inputs[2 * i + 1],
                         word,
                         static_cast<Word*>(launch.outputs[i])};
        threads = std::max(threads, lookups.of[i].moves.threads);
      }
      enqueue(launch, gather_words<Word, kCount>,
              dim3(blocks_for(threads).x, static_cast<unsigned>(runs.size())), kThreads, lookups);
    });
  }};
}

}  // namespace

Kernel Gather::cuda(const Device& device, const Signature& signature) const {
  return gather_kernel<1>({this, 1}, device, signature);
}

Kernel Gathers::cuda(const Device& device, const Signature& signature) const {
  return gather_kernel<kMostMembers>(members, device, signature);
}

Kernel ScatterAdd::cuda(const Device& device, const Signature& signature) const {
  const Runs all = runs(device, signature);
  const Layout& output = signature.outputs[0];
  if (all.count() == 0) return without_updates(output);
  return with_update_type(signature.inputs[0].dtype, [&](auto update) {
    return sum_kernel<decltype(update)>(device, all, output);
  });
}

Kernel Scatter::cuda(const Device& device, const Signature& signature) const {
  const Runs all = runs(device, signature);
  const Layout& output = signature.outputs[0];
  if (all.count() == 0) return without_updates(output);
  if (device.impl().deterministic()) {
    return with_element_type(output.dtype, [&](auto element) {
      return ordered_kernel(all, output, write_sorted<decltype(element)>);
    });
  }
  const std::size_t bytes = output.extent_bytes();
  const std::size_t element_bytes = size_bytes(output.dtype);
  return {.launch = [=](const Launch& launch) {
    begin(launch, bytes);
    with_word_type(widest_word_bytes(all, element_bytes, launch), [&](auto word) {
      using Word = decltype(word);
      const PackedRuns packed = PackedRuns::of(all, sizeof(Word) / element_bytes);
      enqueue_updates<false, Word, Word>(launch, packed, launch.outputs[0]);
    });
  }};
}

}  // namespace reprise::ops
