#include "reprise/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "base/element.h"
#include "base/file.h"
#include "base/label.h"
#include "base/text.h"
#include "device/backend.h"
#include "io/safetensors.h"
#include "io/transfer.h"
#include "ops/kernel/operands.h"
#include "reprise/device.h"
#include "reprise/error.h"
#include "runtime/issue.h"
#include "runtime/storage.h"
#include "runtime/validity.h"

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

// The dtype of a tensor that `read_checkpoint` makes for `entry`, if it can make one.
std::optional<DType> nearest_dtype(const Entry& entry) {
  if (entry.dtype == safetensors::kFloat64) return DType::float32;
  return safetensors::dtype_named(entry.dtype);
}

bool fits(const Entry& entry, const Tensor& tensor) {
  const std::optional<DType> dtype = nearest_dtype(entry);
  return dtype && std::ranges::equal(entry.shape, tensor.shape()) &&
         (*dtype == tensor.dtype() || (is_floating(*dtype) && is_floating(tensor.dtype())));
}

template <class From, class To>
void convert(std::span<const std::byte> from, std::span<std::byte> to) {
  for (std::size_t index = 0; index < to.size() / sizeof(To); ++index) {
    From value{};
    std::memcpy(&value, &from[index * sizeof(From)], sizeof value);
    To result{};
    if constexpr (std::is_same_v<From, double>) {
      result = from_float<To>(static_cast<float>(value));
    } else {
      result = from_float<To>(to_float(value));
    }
    std::memcpy(&to[index * sizeof(To)], &result, sizeof result);
  }
}

// Reads the elements of a file's tensors in the dtypes of tensors that they fit.
class ElementReader {
 public:
  explicit ElementReader(const safetensors::Reader& file) : file_(&file) {}

  void read(const Entry& entry, DType dtype, std::int64_t first, std::span<std::byte> to) {
    const std::optional<DType> stored = safetensors::dtype_named(entry.dtype);
    if (!stored) {
      read_converted<double>(entry, dtype, first, to);
    } else if (stored != dtype) {
      with_floating_type(*stored,
                         [&]<class From>(From) { read_converted<From>(entry, dtype, first, to); });
    } else {
      file_->read(entry, first * size_bytes(dtype), to);
    }
    // Kernels count on a boolean being 0 or 1.
    if (dtype != DType::boolean) return;
    for (std::byte& byte : to) byte = std::min(byte, std::byte{1});
  }

  // Whether two entries that fit `tensor` would give it the same bits.
  bool agree(const Entry& a, const Entry& b, const Tensor& tensor) {
    const std::int64_t count = tensor.layout().element_count();
    std::vector<std::byte> of_a;
    std::vector<std::byte> of_b;
    for (std::int64_t first = 0; first < count; first += Transfer::kPieceElements) {
      of_a.resize(std::min(count - first, Transfer::kPieceElements) * size_bytes(tensor.dtype()));
      of_b.resize(of_a.size());
      read(a, tensor.dtype(), first, of_a);
      read(b, tensor.dtype(), first, of_b);
      if (std::memcmp(of_a.data(), of_b.data(), of_a.size()) != 0) return false;
    }
    return true;
  }

 private:
  template <class From>
  void read_converted(const Entry& entry, DType dtype, std::int64_t first,
                      std::span<std::byte> to) {
    stored_.resize(to.size() / size_bytes(dtype) * sizeof(From));
    file_->read(entry, first * sizeof(From), stored_);
    with_floating_type(dtype, [&]<class To>(To) { convert<From, To>(stored_, to); });
  }

  const safetensors::Reader* file_;
  std::vector<std::byte> stored_;
};

// A tensor to fill, with all the names that it was given under.
struct Target {
  Tensor tensor;
  std::vector<std::string_view> names;
  const Entry* source = nullptr;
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
void find_source(const safetensors::Reader& file, Target& target,
                 std::vector<std::string>& problems) {
  const Tensor& tensor = target.tensor;
  std::vector<std::string> absent;
  std::string_view source_name;
  for (const std::string_view name : target.names) {
    const auto found = file.entries().find(name);
    if (found == file.entries().end()) {
      absent.push_back(quote(name));
    } else if (const Entry& entry = found->second; !fits(entry, tensor)) {
      problems.push_back(fmt::format(
          "{} is {}{} in the file, and the tensor is {}{}", quote(name), printable(entry.dtype),
          entry.shape, safetensors::name_of(tensor.dtype()), to_string(tensor.shape())));
    } else if (target.source == nullptr) {
      target.source = &entry;
      source_name = name;
    } else if (!ElementReader(file).agree(*target.source, entry, tensor)) {
      problems.push_back(fmt::format("{} and {} are one tensor, and differ in the file",
                                     quote(source_name), quote(name)));
    }
  }
  if (absent.size() == target.names.size()) {
    problems.push_back(fmt::format("{} is missing", fmt::join(absent, " or ")));
  }
}

void refuse(const safetensors::Reader& file, std::string_view cause,
            const std::vector<std::string>& problems) {
  if (!problems.empty()) file.fail(fmt::format("{}:\n  {}", cause, fmt::join(problems, "\n  ")));
}

void load(const safetensors::Reader& file, const NamedTensors& tensors, const LoadOptions& options,
          SourceLine where) {
  std::vector<Target> targets = targets_of(tensors);
  std::vector<std::string> problems;
  for (Target& target : targets) find_source(file, target, problems);
  for (const auto& [name, entry] : file.entries()) {
    if (options.allow_extra || tensors.contains(name)) continue;
    problems.push_back(fmt::format("{} is in the file, and was not asked for", quote(name)));
  }
  refuse(file, "it does not match the tensors to load", problems);

  // In the file's order, for the sake of the disk.
  std::ranges::sort(targets, {}, [](const Target& target) { return target.source->begin; });
  Transfer transfer(tensors, where);
  ElementReader elements(file);
  try {
    for (const Target& target : targets) {
      transfer.upload(target.tensor, [&](std::int64_t first, std::span<std::byte> piece) {
        elements.read(*target.source, target.tensor.dtype(), first, piece);
      });
      runtime::revalidate(target.tensor);
    }
    // The alarm is left for the next call, since it is no failure of the load.
    for (const Target& target : targets) target.tensor.device().compute_stream().impl()->wait();
  } catch (...) {
    // Also those that are whole, since a mix of old and new tensors is no state that ever was.
    const runtime::Failure failure("loading a checkpoint");
    for (const Target& target : targets) failure.invalidate(target.tensor);
    throw;
  }
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const NamedTensors& tensors,
                     const SaveOptions& options, SourceLine where) {
  runtime::refuse_while_recording("saving a checkpoint", where);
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
    const Layout& layout = named->second.layout();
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
  replace_file_in_parts(path, [&](const Append& append) {
    append(std::as_bytes(std::span(header)));
    for (const auto* named : order) {
      transfer.download(named->second,
                        [&](std::int64_t, std::span<std::byte> piece) { append(piece); });
    }
  });
}

CheckpointMetadata load_checkpoint(const std::filesystem::path& path, const NamedTensors& tensors,
                                   const LoadOptions& options, SourceLine where) {
  runtime::refuse_while_recording("loading a checkpoint", where);
  check_each("loading", tensors, where, [&](const Tensor& tensor) {
    TensorAccess::storage(tensor)->check_writable();
    ops::require_distinct_elements(runtime::Call("load_checkpoint", {tensor}, where), tensor);
  });
  const safetensors::Reader file(path);
  load(file, tensors, options, where);
  return file.metadata();
}

NamedTensors read_checkpoint(const std::filesystem::path& path, const Device& device,
                             SourceLine where) {
  runtime::refuse_while_recording("reading a checkpoint", where);
  const safetensors::Reader file(path);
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
