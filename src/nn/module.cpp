#include "reprise/module.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <ranges>
#include <utility>

#include "base/element.h"
#include "base/text.h"
#include "ops/optimizer/freezing.h"
#include "record/issue.h"
#include "reprise/error.h"
#include "reprise/gradients.h"

namespace reprise {
namespace {

Tensor named_zeros(const Device& device, std::string_view name, const Shape& shape, DType dtype,
                   SourceLine where) {
  runtime::refuse_while_recording("making a parameter or buffer", where);
  Tensor tensor = device.zeros(shape, {.dtype = dtype, .tag = tags::kWeights}, where);
  runtime::set_name(tensor, scoped_label(name, where).name);
  return tensor;
}

DType parameter_dtype(DType dtype) {
  if (is_floating(dtype)) return dtype;
  throw InvalidArgument(fmt::format("a parameter's dtype is floating, not {}", to_string(dtype)));
}

// Reports join names with slashes.
std::string as_scope(std::string path) {
  std::ranges::replace(path, '.', '/');
  return path;
}

}  // namespace

Tensor parameter(const Device& device, std::string_view name, const Shape& shape,
                 SourceLine where) {
  return parameter(device, name, shape, DType::float32, where);
}

Tensor parameter(const Device& device, std::string_view name, const Shape& shape, DType dtype,
                 SourceLine where) {
  return track_gradient(named_zeros(device, name, shape, parameter_dtype(dtype), where), where);
}

struct Module::Tree {
  struct Entry {
    Tensor tensor;
    std::optional<std::size_t> parameter;  // Its number in `parameters`.
  };

  explicit Tree(Device own) : device(std::move(own)) {}

  Device device;
  std::mutex mutex;  // For all below.
  std::shared_ptr<ops::ModelParameters> parameters = ops::ModelParameters::make(device);
  std::vector<Entry> entries;
  std::map<std::string, std::size_t, std::less<>> names;

  void add_name(std::string path, std::size_t entry) {
    if (names.contains(path)) {
      throw InvalidArgument(fmt::format("the model already has a tensor called {}", quote(path)));
    }
    names.emplace(std::move(path), entry);
  }

  void add(std::string path, Entry entry) {
    add_name(std::move(path), entries.size());
    entries.push_back(std::move(entry));
  }

  [[nodiscard]] auto below(const std::string& prefix) const {
    const auto first = names.lower_bound(prefix);
    return std::ranges::subrange(first, std::find_if(first, names.end(), [&](const auto& name) {
                                   return !name.first.starts_with(prefix);
                                 }));
  }
};

Module::Module(Device device, DType dtype)
    : tree_(std::make_shared<Tree>(std::move(device))), dtype_(parameter_dtype(dtype)) {}

const Device& Module::device() const {
  return tree_->device;
}

Module Module::with_dtype(DType dtype) const {
  Module same = *this;
  same.dtype_ = parameter_dtype(dtype);
  return same;
}

Module Module::child(std::string_view name) const {
  Module below = *this;
  below.prefix_ = path_of(name) + '.';
  return below;
}

Tensor Module::parameter(std::string_view name, const Shape& shape, SourceLine where) const {
  const std::string path = path_of(name);
  Tensor tensor = reprise::parameter(device(), as_scope(path), shape, dtype_, where);
  const std::scoped_lock lock(tree_->mutex);
  tree_->add(path, {.tensor = tensor});
  tree_->entries.back().parameter = tree_->parameters->add(tensor, path);
  return tensor;
}

Tensor Module::buffer(std::string_view name, const Shape& shape, SourceLine where) const {
  const std::string path = path_of(name);
  Tensor tensor = named_zeros(device(), as_scope(path), shape, DType::float32, where);
  const std::scoped_lock lock(tree_->mutex);
  tree_->add(path, {.tensor = tensor});
  return tensor;
}

void Module::tie(std::string_view name, const Tensor& tensor) const {
  const std::scoped_lock lock(tree_->mutex);
  const auto found = std::ranges::find_if(tree_->entries, [&](const Tree::Entry& entry) {
    return runtime::same_elements(entry.tensor, tensor);
  });
  if (found == tree_->entries.end()) {
    throw InvalidArgument(fmt::format("{} cannot be tied to a tensor that is not in the model",
                                      quote(path_of(name))));
  }
  tree_->add_name(path_of(name), found - tree_->entries.begin());
}

void Module::set_frozen(bool frozen) const {
  const std::scoped_lock lock(tree_->mutex);
  const auto names = tree_->below(prefix_);
  if (names.empty()) {
    throw InvalidArgument(fmt::format("no tensor's name starts with {}", quote(prefix_)));
  }
  for (const auto& [name, entry] : names) {
    const std::optional<std::size_t> number = tree_->entries[entry].parameter;
    if (number) tree_->parameters->set_frozen(*number, frozen);
  }
}

std::vector<Tensor> Module::parameters() const {
  tree_->parameters->note_read();
  const std::scoped_lock lock(tree_->mutex);
  std::map<std::size_t, Tensor> in_order;
  for (const auto& [name, index] : tree_->below(prefix_)) {
    const Tree::Entry& entry = tree_->entries[index];
    if (entry.parameter && !tree_->parameters->is_frozen(*entry.parameter)) {
      in_order.emplace(index, entry.tensor);
    }
  }
  const auto tensors = std::views::values(in_order);
  return {tensors.begin(), tensors.end()};
}

NamedTensors Module::tensors() const {
  tree_->parameters->note_read();
  const std::scoped_lock lock(tree_->mutex);
  NamedTensors named;
  for (const auto& [name, entry] : tree_->below(prefix_)) {
    named.emplace(name.substr(prefix_.size()), tree_->entries[entry].tensor);
  }
  return named;
}

std::string Module::path_of(std::string_view name) const {
  if (name.empty()) throw InvalidArgument("a part of a model needs a name");
  return prefix_ + std::string(name);
}

}  // namespace reprise
