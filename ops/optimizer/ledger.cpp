#include "ops/optimizer/ledger.h"

#include <fmt/format.h>
#include <zlib.h>

#include <unordered_map>
#include <utility>

#include "base/strides.h"
#include "tensor/storage.h"

namespace reprise::ops {
namespace {

uLong digest(std::string_view text) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size());
}

}  // namespace

Ledger::Ledger(runtime::Call call, std::span<const Tensor> parameters, const Shards* shards)
    : call_(std::move(call)), shards_(shards) {
  state_->parameters.assign(parameters.begin(), parameters.end());
  std::unordered_map<std::string, int> uses;
  for (const Tensor& parameter : parameters) ++uses[runtime::name_of(parameter)];
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const std::string name = runtime::name_of(parameters[i]);
    Layout layout = parameters[i].layout();
    layout.dtype = DType::float32;
    // With its parameter's order of axes, an update walks all its operands in step.
    parameters_.push_back(
        {.name = name,
         .key_suffix = !name.empty() && uses[name] == 1 ? "." + name : fmt::format("[{}]", i),
         .state_layout = fills_extent(layout) ? layout : Layout::dense(layout.shape)});
  }
}

Tensor Ledger::add_scalar(std::string_view role, DType dtype) {
  return add(std::string(role), fmt::format("{}/{}", call_.label().name, role),
             Layout::dense({}, dtype));
}

Tensor Ledger::add_vector(std::string_view role, std::int64_t size) {
  return add(std::string(role), fmt::format("{}/{}", call_.label().name, role),
             Layout::dense({size}));
}

Tensor Ledger::add_for_parameter(std::string_view role, std::size_t index) {
  const Parameter& parameter = parameters_[index];
  Tensor state =
      add(std::string(role) + parameter.key_suffix, fmt::format("{}/{}", parameter.name, role),
          shards_ != nullptr ? Layout::dense(shards_->shape_of(index)) : parameter.state_layout);
  if (shards_ == nullptr) return state;
  std::vector<ElementRange> shares(shards_->ranks().size());
  for (int rank = 0; rank < std::ssize(shares); ++rank) {
    shares[rank] = shards_->partition().share_of(index, rank);
  }
  const auto mark_as_shard = [&](const Tensor& tensor, const Shape& whole) {
    runtime::TensorAccess::storage(tensor)->set_shard(
        std::make_shared<Shard>(Shard{tensor.layout(), whole, shards_->ranks(), shares}));
  };
  mark_as_shard(state, parameter.state_layout.shape);
  if (!state_->shard_mark.defined()) {
    state_->shard_mark = call_.device().empty({0}, {.tag = kStateTag}, call_.label().where);
    mark_as_shard(state_->shard_mark, {0});
  }
  return state;
}

std::vector<Tensor> Ledger::add_for_each_parameter(std::string_view role) {
  std::vector<Tensor> state;
  state.reserve(parameters_.size());
  for (std::size_t i = 0; i < parameters_.size(); ++i) state.push_back(add_for_parameter(role, i));
  return state;
}

void Ledger::identify(std::string_view rule, std::string_view settings) {
  std::string kind(rule);
  for (const Parameter& parameter : parameters_) {
    kind += fmt::format("\n{}{}", parameter.name, to_string(parameter.state_layout.shape));
  }
  state_->identity = fmt::format("{:08x}-{:08x}", digest(kind), digest(settings));
  publish(state_);
}

Tensor Ledger::add(const std::string& key, std::string name, const Layout& layout) {
  const SourceLine where = call_.label().where;
  const Tensor zeros = call_.device()
                           .zeros(layout.shape, {.dtype = layout.dtype, .tag = kStateTag}, where)
                           .view(layout, 0, where);
  runtime::set_name(zeros, std::move(name));
  return state_->tensors[std::string(kStatePrefix) + key] = zeros;
}

}  // namespace reprise::ops
