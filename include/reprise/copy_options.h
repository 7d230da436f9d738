#pragma once

#include "reprise/stream.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

struct CopyOptions {
  /// Whether the copy has finished when the call returns. Otherwise it runs in stream order, except
  /// that a copy into host memory that is not pinned has always finished.
  bool blocking = true;
  /// Lets a copy that does not block read host memory after the call has returned, which saves
  /// staging pinned memory. The caller leaves that memory alone until the stream has passed the
  /// copy. Without this, the memory may be reused at once, and a kernel that fills it must have
  /// finished. Unified memory counts as a GPU's: it is always read in stream order.
  bool borrow_source = false;
  /// The stream that orders the copy; the compute stream if null.
  const Stream* stream = nullptr;
};

}  // namespace reprise
