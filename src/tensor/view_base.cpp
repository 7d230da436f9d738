#include "tensor/view_base.h"

#include <utility>

#include "base/element.h"
#include "tensor/recorded_writes.h"
#include "tensor/storage.h"
#include "tensor/writes.h"

namespace reprise::runtime {

Tensor as_base(Tensor tensor) {
  if (!is_floating(tensor.dtype())) return tensor;
  TensorAccess::base(tensor) = std::make_shared<ViewBase>(
      ViewBase{.layout = tensor.layout(), .offset_bytes = TensorAccess::offset_bytes(tensor)});
  return tensor;
}

Tensor base_of(const Tensor& view) {
  const ViewBase& base = *TensorAccess::base(view);
  return TensorAccess::make(TensorAccess::storage(view), base.layout, base.offset_bytes);
}

Tensor region_of(const Tensor& base, const Layout& layout, std::size_t offset_bytes) {
  Tensor region = TensorAccess::make(TensorAccess::storage(base), layout,
                                     TensorAccess::offset_bytes(base) + offset_bytes);
  TensorAccess::base(region) = TensorAccess::base(base);
  return region;
}

const Written* written_of(const Tensor& tensor) {
  const std::shared_ptr<ViewBase>& base = TensorAccess::base(tensor);
  if (!base) return nullptr;
  if (const RecordedWrites* const recorded = RecordedWrites::current()) {
    if (const Written* const written = recorded->written(base)) return written;
  }
  return base->written ? &*base->written : nullptr;
}

void set_written(const Tensor& tensor, Lineage lineage) {
  const std::shared_ptr<ViewBase>& base = TensorAccess::base(tensor);
  Written written{.lineage = std::move(lineage), .version = version_of(tensor)};
  if (RecordedWrites* const recorded = RecordedWrites::current()) {
    recorded->set_written(base, std::move(written));
  } else {
    base->written = std::move(written);
  }
}

}  // namespace reprise::runtime
