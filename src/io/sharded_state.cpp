#include "io/sharded_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>

#include "base/label.h"
#include "base/text.h"
#include "io/transfer.h"
#include "reprise/error.h"
#include "reprise/ops/elementwise.h"
#include "tensor/storage.h"

namespace reprise {

ShardedState::ShardedState() : states_(ops::listed_states()) {
  for (const auto& state : states_) {
    for (const ops::ShardedTensor& tensor : state->sharded) {
      by_storage_.emplace(runtime::TensorAccess::storage(tensor.own).get(), &tensor);
    }
  }
}

const ops::ShardedTensor* ShardedState::find(const Tensor& tensor) const {
  const auto found = by_storage_.find(runtime::TensorAccess::storage(tensor).get());
  if (found == by_storage_.end() || found->second->own.layout() != tensor.layout()) return nullptr;
  return found->second;
}

const Shape& ShardedState::stored_shape(const Tensor& tensor) const {
  const ops::ShardedTensor* const sharded = find(tensor);
  return sharded != nullptr ? sharded->whole : tensor.shape();
}

ShardGatherer::ShardGatherer(const ShardedState& state,
                             std::span<const NamedTensors::value_type* const> order,
                             SourceLine where)
    : where_(where) {
  for (const auto* const named : order) {
    const ops::ShardedTensor* const tensor = state.find(named->second);
    if (tensor == nullptr) continue;
    if (ranks_ != nullptr && ranks_->impl() != tensor->ranks.impl()) {
      throw InvalidArgument(fmt::format(
          "saving a checkpoint ({}): its states are sharded over different communicators: give "
          "each a file of its own",
          to_string(where)));
    }
    ranks_ = &tensor->ranks;
    listing_ += fmt::format("{} as {}\n", printable(named->first), to_string(tensor->whole));
    for (int owner = 0; owner < ranks_->size(); ++owner) {
      const std::int64_t count = tensor->shares[owner].count;
      for (std::int64_t first = 0; first < count; first += Transfer::kPieceElements) {
        pieces_.push_back(
            {tensor, owner, {first, std::min(count - first, Transfer::kPieceElements)}});
      }
    }
  }
}

void ShardGatherer::run(const std::function<void()>& write) {
  if (ranks_ == nullptr) {
    write();
    return;
  }
  ranks_->check_same("the sharded state that every rank must save", listing_);
  std::exception_ptr failure;
  std::string outcome = "no error";
  try {
    if (ranks_->rank() == 0) write();
  } catch (const CommunicationError&) {
    throw;
  } catch (const std::exception& error) {
    failure = std::current_exception();
    outcome = error.what();
  }
  // A writer that has failed stays in step with the others, so that it can tell them.
  while (next_ < pieces_.size()) (void)receive_next();
  try {
    ranks_->check_same("the outcome of saving", outcome);
  } catch (const CommunicationError&) {
    if (!failure) throw;
  }
  if (failure) std::rethrow_exception(failure);
}

void ShardGatherer::append_whole(const ops::ShardedTensor& tensor, const Append& append) {
  for (std::int64_t left = Layout::dense(tensor.whole).element_count(); left > 0;) {
    const std::vector<float> values = receive_next().to_vector(where_);
    append(std::as_bytes(std::span(values)));
    left -= std::ssize(values);
  }
}

Tensor ShardGatherer::receive_next() {
  const auto& [tensor, owner, range] = pieces_[next_];
  const Layout layout = Layout::dense({range.count});
  Tensor piece = ranks_->device().zeros(layout.shape, {.tag = tags::kWorkspace}, where_);
  if (owner == ranks_->rank()) {
    assign(piece, Term(tensor->own.view(layout, range.first * sizeof(float), where_), where_));
  }
  broadcast(*ranks_, piece, owner, where_);
  ++next_;
  return piece;
}

}  // namespace reprise
