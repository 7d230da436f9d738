#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/device.h"
#include "reprise/scope.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// A float32 tensor of zeros, tagged as weights and tracked for gradients. Its update is reported
/// under `name`. Make it before recording.
[[nodiscard]] Tensor parameter(const Device& device, std::string_view name, const Shape& shape,
                               SourceLine where = SourceLine::current());
/// Likewise in any floating dtype.
[[nodiscard]] Tensor parameter(const Device& device, std::string_view name, const Shape& shape,
                               DType dtype, SourceLine where = SourceLine::current());

/// A place in a model's tree of named tensors, where layers register theirs. Names are joined with
/// dots, as in PyTorch: "blocks.3.up.weight". This is a handle: copies and children share one tree.
/// Build it before recording. A name that is taken throws `InvalidArgument`.
class Module {
 public:
  /// The root of a new tree. `dtype` is floating.
  Module(Device device, DType dtype = DType::float32);

  [[nodiscard]] const Device& device() const;
  /// That of the parameters that this handle and its children make.
  [[nodiscard]] DType dtype() const noexcept { return dtype_; }

  /// The same place, for making parameters of another dtype.
  [[nodiscard]] Module with_dtype(DType dtype) const;

  /// The place `name` below this one.
  [[nodiscard]] Module child(std::string_view name) const;

  /// Registers a new `reprise::parameter`.
  [[nodiscard]] Tensor parameter(std::string_view name, const Shape& shape,
                                 SourceLine where = SourceLine::current()) const;
  /// Registers a new float32 tensor of zeros that is saved but not trained, as running statistics
  /// are.
  [[nodiscard]] Tensor buffer(std::string_view name, const Shape& shape,
                              SourceLine where = SourceLine::current()) const;
  /// Registers a tensor of this tree under a second name. It is still trained once.
  void tie(std::string_view name, const Tensor& tensor) const;

  /// Leaves the parameters that are now below this place out of `parameters`, or puts them back.
  /// Make the optimizer afterwards: see `Optimizer::step`.
  void set_frozen(bool frozen) const;

  /// The parameters below this place that are not frozen, each once, in the order of their making.
  [[nodiscard]] std::vector<Tensor> parameters() const;
  /// All tensors below this place, named from it: what a checkpoint saves and loads.
  [[nodiscard]] NamedTensors tensors() const;

 private:
  struct REPRISE_INTERNAL Tree;

  [[nodiscard]] std::string path_of(std::string_view name) const;

  std::shared_ptr<Tree> tree_;
  std::string prefix_;  // Empty at the root, and else ends in a dot.
  DType dtype_;
};

}  // namespace reprise
