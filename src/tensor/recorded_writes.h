#pragma once

#include <memory>
#include <unordered_map>

#include "tensor/view_base.h"
#include "tensor/writes.h"

namespace reprise::runtime {

/// The writes in place of the step that this thread records, while it lives. They have not happened
/// yet, so the tensors themselves must not show them.
class RecordedWrites {
 public:
  RecordedWrites();
  ~RecordedWrites();
  RecordedWrites(const RecordedWrites&) = delete;
  RecordedWrites& operator=(const RecordedWrites&) = delete;
  RecordedWrites(RecordedWrites&&) = delete;
  RecordedWrites& operator=(RecordedWrites&&) = delete;

  /// Null unless this thread records.
  [[nodiscard]] static RecordedWrites* current();

  [[nodiscard]] Overwrites writes_to(const std::shared_ptr<Storage>& storage) const;
  void set_writes_to(const std::shared_ptr<Storage>& storage, Overwrites writes);
  [[nodiscard]] const Written* written(const std::shared_ptr<ViewBase>& base) const;
  void set_written(const std::shared_ptr<ViewBase>& base, Written written);

 private:
  std::unordered_map<std::shared_ptr<Storage>, Overwrites> writes_;
  std::unordered_map<std::shared_ptr<ViewBase>, Written> written_;
};

}  // namespace reprise::runtime
