#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <type_traits>

#include "memory/teardown.h"

namespace reprise::cuda {

/// Names one CUDA context. After `cudaDeviceReset`, the same GPU has another.
using ContextId = unsigned long long;

/// The handles of one math library that no stream is using. Any thread may call any member.
///
/// None is ever destroyed: cuBLAS would wait for the whole GPU then, which breaks every capture
/// that is under way in the process. So there are as many as were ever in use at once.
template <class Handle>
class IdleHandles {
 public:
  struct GiveBack {
    ContextId context;

    void operator()(Handle handle) const noexcept {
      memory::without_throwing("keeping a library handle", [&] {
        IdleHandles& idle = of_process();
        const std::scoped_lock lock(idle.mutex_);
        idle.handles_.emplace(context, handle);
      });
    }
  };

  /// End it only once its work has run.
  using Loan = std::unique_ptr<std::remove_pointer_t<Handle>, GiveBack>;

  /// A handle of `context` with the settings of its last user, or else one from `create(&handle)`.
  template <class Create>
  [[nodiscard]] static Loan take(ContextId context, const Create& create) {
    Handle handle = of_process().remove(context);
    if (handle == nullptr) create(&handle);
    return Loan(handle, GiveBack{context});
  }

 private:
  static IdleHandles& of_process() {
    // Never destroyed, since a device may be a static object of the host.
    static auto* const idle = new IdleHandles;  // NOLINT(*-avoid-non-const-global-variables)
    return *idle;
  }

  Handle remove(ContextId context) {
    const std::scoped_lock lock(mutex_);
    const auto node = handles_.extract(context);
    return node ? node.mapped() : nullptr;
  }

  std::mutex mutex_;
  std::multimap<ContextId, Handle> handles_;
};

}  // namespace reprise::cuda
