#pragma once

// Checkpoints are safetensors files, which PyTorch and Hugging Face read and write too. These calls
// block the host, come after the work that the compute stream holds, and cannot be recorded. They
// use a few megabytes of host memory beside the file's header, however large the tensors are. Any
// thread may call them: other threads' steps on the tensors' devices wait meanwhile, so a save
// holds the state of one step, and no step sees half a load.
//
// A path to load that ends in ".index.json" is the index of several files, as Hugging Face writes.

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "reprise/scope.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// UTF-8 text that is saved beside the tensors, such as the number of the step. The keys "format"
/// and "reprise.version" belong to the file: they cannot be given, and are not returned.
using CheckpointMetadata = std::map<std::string, std::string, std::less<>>;

struct SaveOptions {
  CheckpointMetadata metadata;
};

struct LoadOptions {
  /// Whether the file may hold tensors that were not asked for. If it is not set, a file of another
  /// writer may, and one of Reprise's only optimizer state, random state and integer scalars.
  std::optional<bool> allow_extra;
  /// Whether a finite value may become infinite in the dtype of its tensor.
  bool allow_overflow = false;
};

/// Writes `tensors`, of any strides and devices, in row-major order. On return the file is on the
/// disk, and a failure or a crash before then leaves the old file whole. Throws `FileError`.
///
/// If they have an optimizer's sharded state, every rank must call this. Rank 0 alone writes: all
/// of that state, and its own other tensors. If it fails, the others throw `CommunicationError`.
void save_checkpoint(const std::filesystem::path& path, const NamedTensors& tensors,
                     const SaveOptions& options = {}, SourceLine where = SourceLine::current());

/// Fills `tensors` in place, so that recorded programs see the new values. Shapes must agree, and
/// so must dtypes, except that float64, float32, bfloat16 and float16 are rounded into any floating
/// tensor. A tensor that is given under several names needs only one of them in the file.
///
/// Everything is checked first: a `FileError` names every tensor that is missing, extra or does not
/// fit, and no tensor has changed, unless the disk itself failed part way, which leaves them all
/// invalid.
CheckpointMetadata load_checkpoint(const std::filesystem::path& path, const NamedTensors& tensors,
                                   const LoadOptions& options = {},
                                   SourceLine where = SourceLine::current());

/// All tensors of a file, as new dense tensors on `device`. Float64 becomes float32, and a finite
/// value that is too large for that is a `FileError`.
[[nodiscard]] NamedTensors read_checkpoint(const std::filesystem::path& path, const Device& device,
                                           SourceLine where = SourceLine::current());

}  // namespace reprise
