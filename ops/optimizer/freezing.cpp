#include "ops/optimizer/freezing.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"
#include "base/weak_list.h"
#include "device/device_state.h"
#include "record/recording.h"
#include "reprise/error.h"
#include "tensor/storage.h"

namespace reprise::ops {
namespace {

WeakList<ModelParameters>& models_of(const Device& device) {
  return device.impl().attachments().get<WeakList<ModelParameters>>();
}

}  // namespace

std::shared_ptr<ModelParameters> ModelParameters::make(const Device& device) {
  auto model = std::make_shared<ModelParameters>();
  models_of(device).add(model);
  return model;
}

std::size_t ModelParameters::add(const Tensor& parameter, std::string name) {
  const std::scoped_lock lock(mutex_);
  members_.push_back(
      {.storage = runtime::TensorAccess::storage(parameter), .name = std::move(name)});
  ++changes_;
  return members_.size() - 1;
}

void ModelParameters::set_frozen(std::size_t number, bool frozen) {
  const std::scoped_lock lock(mutex_);
  members_[number].frozen = frozen;
  ++changes_;
}

void ModelParameters::note_read() const {
  if (runtime::Recording* const recording = runtime::Recording::current()) {
    recording->depend_on({shared_from_this(), &changes_});
  }
}

bool ModelParameters::is_frozen(std::size_t number) const {
  const std::scoped_lock lock(mutex_);
  return members_[number].frozen;
}

FreezeWatch::FreezeWatch(std::span<const Tensor> parameters) {
  std::set<std::weak_ptr<runtime::Storage>, std::owner_less<>> held;
  for (const Tensor& parameter : parameters) {
    held.emplace(runtime::TensorAccess::storage(parameter));
  }
  for (const auto& model : models_of(parameters.front().device()).living()) {
    std::vector<Standing> standings;
    const std::scoped_lock lock(model->mutex_);
    for (const ModelParameters::Member& member : model->members_) {
      const Standing otherwise = member.frozen ? Standing::frozen : Standing::left_out;
      standings.push_back(held.contains(member.storage) ? Standing::held : otherwise);
    }
    if (std::ranges::count(standings, Standing::held) == 0) continue;
    models_.push_back({.parameters = model, .standings = std::move(standings)});
  }
  count_optimizer(1);
}

FreezeWatch::~FreezeWatch() {
  count_optimizer(-1);
}

void FreezeWatch::check(std::string_view kind, const Label& label) const {
  std::uint64_t changes = 0;
  for (const Model& model : models_) changes += model.parameters->changes_;
  if (changes == checked_changes_) return;
  for (const Model& model : models_) {
    const std::string problem = model.problem();
    if (!problem.empty()) throw InvalidState(fmt::format("{}: {}", describe(kind, label), problem));
  }
  checked_changes_ = changes;
}

std::string FreezeWatch::Model::problem() const {
  // One that was given only a part of the model says nothing about parameters that come later.
  const bool took_all = std::ranges::count(standings, Standing::left_out) == 0;
  const std::scoped_lock lock(parameters->mutex_);
  for (std::size_t number = 0; number < parameters->members_.size(); ++number) {
    const ModelParameters::Member& member = parameters->members_[number];
    const bool is_new = number >= standings.size();
    if (member.frozen && !is_new && standings[number] == Standing::held) {
      return fmt::format(
          "it would train {}, which is frozen: call set_frozen first, and then make the optimizer "
          "from the model's parameters()",
          quote(member.name));
    }
    if (member.frozen || member.optimizers > 0) continue;
    if (is_new ? took_all : standings[number] == Standing::frozen) {
      return fmt::format(
          "{} was {} after the optimizer was made, and no optimizer trains it: make one that has "
          "it, or freeze it with set_frozen",
          quote(member.name), is_new ? "added" : "unfrozen");
    }
  }
  return "";
}

void FreezeWatch::count_optimizer(int change) const {
  for (const auto& [parameters, standings] : models_) {
    const std::scoped_lock lock(parameters->mutex_);
    for (std::size_t number = 0; number < standings.size(); ++number) {
      if (standings[number] == Standing::held) parameters->members_[number].optimizers += change;
    }
    ++parameters->changes_;
  }
}

}  // namespace reprise::ops
