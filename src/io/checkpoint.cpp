#include "reprise/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "base/element.h"
#include "base/file.h"
#include "base/label.h"
#include "base/text.h"
#include "device/step_lock.h"
#include "io/checkpoint_files.h"
#include "io/element_reader.h"
#include "io/safetensors.h"
#include "io/sharded_state.h"
#include "io/state_names.h"
#include "io/transfer.h"
#include "ops/base/operands.h"
#include "record/issue.h"
#include "reprise/device.h"
#include "reprise/error.h"
#include "tensor/storage.h"
#include "tensor/validity.h"

namespace reprise {
namespace {

using runtime::TensorAccess;
using safetensors::Entry;

// Calls `check` with each tensor, and names the tensor in an error from it.
template <class Check>
void check_each(std::string_view action, const NamedTensors& tensors, SourceLine where,
                const Check& check) {
  for (const auto& [name, tensor] : tensors) {
    try {
      (void)TensorAccess::address(tensor);
      check(tensor);
    } catch (...) {
      rethrow_within(describe(action, {.name = name, .where = where}));
    }
  }
}

std::vector<Device> devices_of(const NamedTensors& tensors) {
  std::vector<Device> devices;
  for (const auto& [name, tensor] : tensors) {
    if (std::ranges::count(devices, tensor.device()) == 0) devices.push_back(tensor.device());
  }
  return devices;
}

// The dtype of a tensor that `read_checkpoint` makes for `entry`, if it can make one.
std::optional<DType> nearest_dtype(const Entry& entry) {
  if (entry.dtype == safetensors::kFloat64) return DType::float32;
  return safetensors::dtype_named(entry.dtype);
}

bool fits(const Entry& entry, const Shape& shape, DType wanted) {
  const std::optional<DType> dtype = nearest_dtype(entry);
  return dtype && std::ranges::equal(entry.shape, shape) &&
         (*dtype == wanted || (is_floating(*dtype) && is_floating(wanted)));
}

// The elements of `entry` that go into a tensor: all, unless that is this rank's `shard` of them.
Entry part_for(Entry entry, const ops::Shard* shard) {
  if (shard == nullptr || entry.begin == entry.end) return entry;
  const std::uint64_t each =
      (entry.end - entry.begin) / Layout::dense(shard->whole).element_count();
  const ops::ElementRange own = shard->shares[shard->ranks.rank()];
  entry.shape = {own.count};
  entry.begin += own.first * each;
  entry.end = entry.begin + own.count * each;
  return entry;
}

// A tensor to fill, with all the names that it was given under.
struct Target {
  Tensor tensor;
  std::vector<std::string_view> names;
  Entry source;
};

std::vector<Target> targets_of(const NamedTensors& tensors) {
  std::vector<Target> targets;
  std::map<const std::byte*, std::vector<std::size_t>> by_address;
  for (const auto& named : tensors) {
    const Tensor& tensor = named.second;
    if (tensor.layout().element_count() > 0) {
      std::vector<std::size_t>& others = by_address[TensorAccess::address(tensor)];
      const auto tied = std::ranges::find_if(others, [&](std::size_t other) {
        return runtime::same_elements(targets[other].tensor, tensor);
      });
      if (tied != others.end()) {
        targets[*tied].names.emplace_back(named.first);
        continue;
      }
      others.push_back(targets.size());
    }
    targets.push_back({.tensor = tensor, .names = {named.first}});
  }
  return targets;
}

// Sets the source of `target`, or adds to `problems`.
void find_source(const CheckpointFiles& file, const LoadOptions& options, Target& target,
                 std::vector<std::string>& problems) {
  const Tensor& tensor = target.tensor;
  const Shape& shape = stored_shape(tensor);
  std::vector<std::string> absent;
  std::optional<std::string_view> source_name;
  for (const std::string_view name : target.names) {
    const auto found = file.entries().find(name);
    if (found == file.entries().end()) {
      absent.push_back(quote(name));
      continue;
    }
    if (const Entry& whole = found->second; !fits(whole, shape, tensor.dtype())) {
      problems.push_back(fmt::format("{} is {}{} in the file, and the tensor is {}{}", quote(name),
                                     printable(whole.dtype), whole.shape,
                                     safetensors::name_of(tensor.dtype()), to_string(shape)));
      continue;
    }
    const Entry entry = part_for(found->second, shard_of(tensor));
    if (!source_name) {
      target.source = entry;
      source_name = name;
      if (options.allow_overflow) continue;
      if (const auto value = ElementReader(file).first_overflow(entry, tensor)) {
        problems.push_back(fmt::format(
            "{} holds {}, which would be infinite as {}: load it into a wider dtype, or "
            "set allow_overflow",
            quote(name), *value, to_string(tensor.dtype())));
      }
    } else if (!ElementReader(file).agree(target.source, entry, tensor)) {
      problems.push_back(fmt::format("{} and {} are one tensor, and differ in the file",
                                     quote(*source_name), quote(name)));
    }
  }
  if (absent.size() == target.names.size()) {
    problems.push_back(fmt::format("{} is missing", fmt::join(absent, " or ")));
  }
}

void refuse(const CheckpointFiles& file, std::string_view cause,
            const std::vector<std::string>& problems) {
  if (!problems.empty()) file.fail(fmt::format("{}:\n  {}", cause, fmt::join(problems, "\n  ")));
}

// Whether the file may have an entry that the caller does not ask for.
bool may_leave(const CheckpointFiles& file, const LoadOptions& options, std::string_view name,
               const Entry& entry) {
  if (names_tag(name) && entry.begin == entry.end) return true;
  if (options.allow_extra) return *options.allow_extra;
  const std::optional<DType> dtype = nearest_dtype(entry);
  const bool is_counter = entry.shape.empty() && (dtype == DType::int32 || dtype == DType::int64);
  return !file.is_own() || names_training_state(name) || is_counter;
}

void load(const CheckpointFiles& file, const NamedTensors& tensors, const LoadOptions& options,
          SourceLine where) {
  std::vector<Target> targets = targets_of(tensors);
  std::vector<std::string> problems;
  for (Target& target : targets) find_source(file, options, target, problems);
  for (const auto& [name, entry] : file.entries()) {
    if (tensors.contains(name) || may_leave(file, options, name, entry)) continue;
    problems.push_back(fmt::format("{} is in the file, and was not asked for{}", quote(name),
                                   options.allow_extra ? "" : ": ask for it, or set allow_extra"));
  }
  refuse(file, "it does not match the tensors to load", problems);

  // In the file's order, for the sake of the disk.
  std::ranges::sort(targets, {}, [](const Target& target) {
    return std::pair(target.source.file, target.source.begin);
  });
  const std::vector<Device> devices = devices_of(tensors);
  const StepPause pause(devices);
  Transfer transfer(tensors, where);
  ElementReader elements(file);
  try {
    for (const Target& target : targets) {
      transfer.upload(target.tensor, [&](std::int64_t first, std::span<std::byte> piece) {
        elements.read(target.source, target.tensor.dtype(), first, piece);
      });
      runtime::revalidate(target.tensor);
    }
    // The error flag is left for the next call, since it is no failure of the load.
    for (const Device& device : devices) device.compute_stream().impl()->wait();
  } catch (...) {
    // Also those that are whole, since a mix of old and new tensors is no state that ever was.
    const runtime::Failure failure("loading a checkpoint");
    for (const Target& target : targets) failure.invalidate(target.tensor);
    throw;
  }
}

void save(const std::filesystem::path& path, const NamedTensors& tensors,
          const SaveOptions& options, SourceLine where) {
  const std::vector<Device> devices = devices_of(tensors);
  StepPause pause(devices);
  check_each("saving", tensors, where, [](const Tensor& tensor) { runtime::check_valid(tensor); });

  // With the widest elements first, every tensor is aligned for readers that map the file.
  std::vector<const NamedTensors::value_type*> order;
  for (const auto& named : tensors) order.push_back(&named);
  std::ranges::sort(order, [](const auto* a, const auto* b) {
    const std::size_t a_bytes = size_bytes(a->second.dtype());
    const std::size_t b_bytes = size_bytes(b->second.dtype());
    return a_bytes != b_bytes ? a_bytes > b_bytes : a->first < b->first;
  });
  safetensors::Entries entries;
  std::uint64_t offset = 0;
  for (const auto* named : order) {
    const Layout layout = Layout::dense(stored_shape(named->second), named->second.dtype());
    const std::uint64_t end = offset + layout.element_count() * size_bytes(layout.dtype);
    entries[named->first] = {.dtype = std::string(safetensors::name_of(layout.dtype)),
                             .shape = {layout.shape.begin(), layout.shape.end()},
                             .begin = offset,
                             .end = end};
    offset = end;
  }
  std::string header;
  try {
    header = safetensors::encode_header(entries, options.metadata);
  } catch (...) {
    rethrow_within(describe("saving", {.name = path.string(), .where = where}));
  }

  Transfer transfer(tensors, where);
  ShardGatherer gatherer(order, where);
  const auto write = [&](const Append& append) {
    append(std::as_bytes(std::span(header)));
    for (const auto* named : order) {
      if (const ops::Shard* const shard = shard_of(named->second)) {
        gatherer.append_whole(*shard, append);
        continue;
      }
      transfer.download(named->second,
                        [&](std::int64_t, std::span<std::byte> piece) { append(piece); });
    }
    pause.end();  // Training need not wait for the disk to finish.
  };
  gatherer.run([&] { replace_file_in_parts(path, write); });
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const NamedTensors& tensors,
                     const SaveOptions& options, SourceLine where) {
  runtime::refuse_while_recording("saving a checkpoint", where);
  if (names_index(path)) {
    throw InvalidArgument(describe("saving", {.name = path.string(), .where = where}) +
                          ": that is the name of an index, and a checkpoint is saved as one file");
  }
  check_each("saving", tensors, where, [](const Tensor&) {});
  const NamedTensors given = without_shard_marks(tensors, "saving a checkpoint", where);
  save(path, named_for_saving(given, where), options, where);
}

CheckpointMetadata load_checkpoint(const std::filesystem::path& path, const NamedTensors& tensors,
                                   const LoadOptions& options, SourceLine where) {
  runtime::refuse_while_recording("loading a checkpoint", where);
  check_each("loading", tensors, where, [&](const Tensor& tensor) {
    TensorAccess::storage(tensor)->check_writable();
    ops::require_distinct_elements(runtime::Call("load_checkpoint", {tensor}, where), tensor);
  });
  const CheckpointFiles file(path);
  const NamedTensors given = without_shard_marks(tensors, "loading a checkpoint", where);
  load(file, named_for_loading(given, file.entries(), where), options, where);
  return file.metadata();
}

NamedTensors read_checkpoint(const std::filesystem::path& path, const Device& device,
                             SourceLine where) {
  runtime::refuse_while_recording("reading a checkpoint", where);
  const CheckpointFiles file(path);
  std::vector<std::string> problems;
  for (const auto& [name, entry] : file.entries()) {
    if (nearest_dtype(entry) && entry.shape.size() <= Shape::kMaxRank) continue;
    problems.push_back(fmt::format("{} is {}{}", quote(name), printable(entry.dtype), entry.shape));
  }
  refuse(file,
         fmt::format("it has tensors of a dtype that Reprise lacks, or of over {} axes",
                     Shape::kMaxRank),
         problems);

  NamedTensors tensors;
  for (const auto& [name, entry] : file.entries()) {
    const Tensor tensor = device.empty(
        Shape(entry.shape), {.dtype = *nearest_dtype(entry), .tag = tags::kWeights}, where);
    runtime::set_name(tensor, name);
    tensors.emplace(name, tensor);
  }
  load(file, tensors, {}, where);
  return tensors;
}

}  // namespace reprise
