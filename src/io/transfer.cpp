#include "io/transfer.h"

#include <algorithm>

#include "base/label.h"
#include "reprise/device.h"
#include "reprise/ops/elementwise.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/writes.h"

namespace reprise {
namespace {

using runtime::TensorAccess;

// Calls `visit` with views of at most `kPieceElements` that make up `tensor` in row-major order.
template <class Function>
void for_each_piece(const Tensor& tensor, std::int64_t first, const Function& visit) {
  const Layout& whole = tensor.layout();
  if (whole.element_count() == 0) return;
  if (whole.element_count() <= Transfer::kPieceElements) {
    visit(first, tensor);
    return;
  }
  int axis = 0;
  while (whole.shape[axis] == 1) ++axis;
  const std::int64_t row_elements = whole.element_count() / whole.shape[axis];
  const std::int64_t step = std::max<std::int64_t>(1, Transfer::kPieceElements / row_elements);
  for (std::int64_t row = 0; row < whole.shape[axis]; row += step) {
    Layout part = whole;
    part.shape[axis] = std::min(step, whole.shape[axis] - row);
    for_each_piece(tensor.view(part, row * whole.strides[axis] * size_bytes(whole.dtype)),
                   first + row * row_elements, visit);
  }
}

std::size_t piece_bytes(const Tensor& tensor) {
  return std::min(tensor.layout().element_count(), Transfer::kPieceElements) *
         size_bytes(tensor.dtype());
}

}  // namespace

Transfer::Transfer(const NamedTensors& tensors, SourceLine where) : where_(where) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes = std::max(bytes, piece_bytes(tensor));
  host_.resize(bytes);
  for (const auto& [name, tensor] : tensors) {
    const Device& device = tensor.device();
    if (tensor.layout().is_dense() || std::ranges::count(staging_, device, &Tensor::device) > 0) {
      continue;
    }
    staging_.push_back(device.empty({static_cast<std::int64_t>(bytes)},
                                    {.dtype = DType::uint8, .tag = tags::kWorkspace}, where));
  }
}

void Transfer::download(const Tensor& tensor, const Visit& take) {
  for_each_piece(runtime::without_history(tensor), 0, [&](std::int64_t first, const Tensor& piece) {
    const bool direct = tensor.layout().is_dense();
    const Tensor dense = direct ? piece : staging_for(piece);
    if (!direct) assign(dense, piece);
    tensor.device().copy(host_for(piece), TensorAccess::extent(dense));
    take(first, host_for(piece));
  });
}

void Transfer::upload(const Tensor& tensor, const Visit& fill) {
  runtime::note_write("load", Label{.where = where_}, tensor, false);
  for_each_piece(runtime::without_history(tensor), 0, [&](std::int64_t first, const Tensor& piece) {
    const bool direct = tensor.layout().is_dense();
    const Tensor dense = direct ? piece : staging_for(piece);
    fill(first, host_for(piece));
    // Not blocking lets the next piece be read from the disk while this one travels.
    tensor.device().copy(TensorAccess::extent(dense), host_for(piece), {.blocking = false});
    if (!direct) assign(piece, dense);
  });
}

Tensor Transfer::staging_for(const Tensor& piece) const {
  return std::ranges::find(staging_, piece.device(), &Tensor::device)
      ->view(Layout::dense(piece.shape(), piece.dtype()), 0, where_);
}

std::span<std::byte> Transfer::host_for(const Tensor& piece) {
  return std::span(host_).first(piece_bytes(piece));
}

}  // namespace reprise
