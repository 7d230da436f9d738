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

const ops::Shard* shard_of(const Tensor& tensor) {
  const ops::Shard* const shard = runtime::TensorAccess::storage(tensor)->shard();
  return shard != nullptr && shard->own == tensor.layout() ? shard : nullptr;
}

const Shape& stored_shape(const Tensor& tensor) {
  const ops::Shard* const shard = shard_of(tensor);
  return shard != nullptr ? shard->whole : tensor.shape();
}

NamedTensors without_shard_marks(const NamedTensors& given, std::string_view action,
                                 SourceLine where) {
  NamedTensors rest;
  for (const auto& [name, tensor] : given) {
    if (name.find(ops::kShardMark) == std::string::npos) {
      rest.emplace(name, tensor);
    } else if (shard_of(tensor) == nullptr) {
      throw InvalidArgument(fmt::format(
          "{} ({}): these are copies of a sharded optimizer's state, which hold one rank's share "
          "alone: give the tensors of state() themselves",
          action, to_string(where)));
    }
  }
  return rest;
}

ShardGatherer::ShardGatherer(std::span<const NamedTensors::value_type* const> order,
                             SourceLine where)
    : where_(where) {
  for (const auto* const named : order) {
    const ops::Shard* const shard = shard_of(named->second);
    if (shard == nullptr) continue;
    if (ranks_ != nullptr && ranks_->impl() != shard->ranks.impl()) {
      throw InvalidArgument(fmt::format(
          "saving a checkpoint ({}): its states are sharded over different communicators: give "
          "each a file of its own",
          to_string(where)));
    }
    ranks_ = &shard->ranks;
    listing_ += fmt::format("{} as {}\n", printable(named->first), to_string(shard->whole));
    for (int owner = 0; owner < ranks_->size(); ++owner) {
      const std::int64_t count = shard->shares[owner].count;
      for (std::int64_t first = 0; first < count; first += Transfer::kPieceElements) {
        pieces_.push_back(
            {&named->second, owner, {first, std::min(count - first, Transfer::kPieceElements)}});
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

void ShardGatherer::append_whole(const ops::Shard& shard, const Append& append) {
  for (std::int64_t left = Layout::dense(shard.whole).element_count(); left > 0;) {
    const std::vector<float> values = receive_next().to_vector(where_);
    append(std::as_bytes(std::span(values)));
    left -= std::ssize(values);
  }
}

Tensor ShardGatherer::receive_next() {
  const auto& [own, owner, range] = pieces_[next_];
  const Layout layout = Layout::dense({range.count});
  Tensor piece = ranks_->device().zeros(layout.shape, {.tag = tags::kWorkspace}, where_);
  if (owner == ranks_->rank()) {
    assign(piece, Term(own->view(layout, range.first * sizeof(float), where_), where_));
  }
  broadcast(*ranks_, piece, owner, where_);
  ++next_;
  return piece;
}

}  // namespace reprise
