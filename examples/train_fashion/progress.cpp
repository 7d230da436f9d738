#include "progress.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "reprise/checkpoint.h"
#include "reprise/error.h"
#include "reprise/random.h"

namespace fashion {

Progress::Progress(std::optional<std::filesystem::path> file, reprise::Communicator ranks,
                   const reprise::Module& model, const reprise::Optimizer& optimizer)
    : file_(std::move(file)),
      ranks_(std::move(ranks)),
      epochs_done_(model.device().zeros({}, {.dtype = reprise::DType::int32})),
      state_(model.tensors()) {
  state_.merge(optimizer.state());
  state_.merge(random_state(model.device()));
  state_.emplace("epochs_done", epochs_done_);
}

int Progress::resume() const {
  if (!file_) return 0;
  if (ranks_.rank() == 0 && std::filesystem::exists(*file_)) load_checkpoint(*file_, state_);
  for (const auto& [name, tensor] : state_) broadcast(ranks_, tensor);
  const int epochs = epochs_done_.item<std::int32_t>();
  if (epochs < 0) {
    throw reprise::FileError(
        fmt::format("{:?} claims that {} epochs are done", file_->string(), epochs));
  }
  return epochs;
}

void Progress::save(int epochs_done) const {
  if (!file_) return;
  // A rank whose last step went wrong does not get past this, and so spares the last good file.
  ranks_.check_same("the epoch", std::to_string(epochs_done));
  if (ranks_.rank() != 0) return;
  epochs_done_.upload(std::array{epochs_done});
  save_checkpoint(*file_, state_);
}

}  // namespace fashion
