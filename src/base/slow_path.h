#pragma once

#include <string>

namespace reprise {

/// While it lives, every op that this thread issues has `reason` as its `Label::slow_path`, and so
/// have the ops of their gradients. The innermost one counts. It ends on the thread that made it.
class SlowPath {
 public:
  explicit SlowPath(std::string reason);
  ~SlowPath();
  SlowPath(const SlowPath&) = delete;
  SlowPath& operator=(const SlowPath&) = delete;
  SlowPath(SlowPath&&) = delete;
  SlowPath& operator=(SlowPath&&) = delete;
};

}  // namespace reprise
