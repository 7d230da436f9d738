#pragma once

#include <filesystem>
#include <optional>

#include "reprise/communicator.h"
#include "reprise/module.h"
#include "reprise/optimizers.h"

namespace fashion {

/// All that a run must remember to go on as if it had not stopped, in a file if one is named.
/// Only rank 0 uses the file, so the others need not see it.
class Progress {
 public:
  Progress(std::optional<std::filesystem::path> file, reprise::Communicator ranks,
           const reprise::Module& model, const reprise::Optimizer& optimizer);

  /// Loads the file if it exists, and returns the number of epochs that are done.
  [[nodiscard]] int resume() const;

  void save(int epochs_done) const;

 private:
  std::optional<std::filesystem::path> file_;
  reprise::Communicator ranks_;
  reprise::Tensor epochs_done_;
  reprise::NamedTensors state_;
};

}  // namespace fashion
