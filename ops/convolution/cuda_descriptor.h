#pragma once

#include <cudnn.h>

#include <cstdint>
#include <span>

#include "backends/cuda/library_check.h"
#include "backends/cuda/owned.h"

namespace reprise::ops {

/// One object of cuDNN's graph API. It is filled with `set` and read once it is finalized.
class CudnnDescriptor {
 public:
  explicit CudnnDescriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    cuda::check(cudnnBackendCreateDescriptor(type, &made), "cudnnBackendCreateDescriptor");
    owned_.reset(made);
  }

  [[nodiscard]] cudnnBackendDescriptor_t native() const { return owned_.get(); }

  template <class Range>
  void set_all(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
               const Range& values) {
    cuda::check(cudnnBackendSetAttribute(native(), name, type, std::ssize(values),
                                         static_cast<const void*>(values.data())),
                "cudnnBackendSetAttribute");
  }
  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value) {
    set_all(name, type, std::span(&value, 1));
  }
  void set(cudnnBackendAttributeName_t name, const CudnnDescriptor& part) {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.native());
  }

  void finalize() { cuda::check(cudnnBackendFinalize(owned_.get()), "cudnnBackendFinalize"); }
  /// For an object that cuDNN may turn down.
  [[nodiscard]] bool try_finalize() {
    return cudnnBackendFinalize(owned_.get()) == CUDNN_STATUS_SUCCESS;
  }

  /// Fills `values` from the front, and returns how many there are. Descriptors among them must
  /// exist already.
  template <class T>
  [[nodiscard]] std::int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                 std::span<T> values) const {
    std::int64_t count = 0;
    cuda::check(cudnnBackendGetAttribute(native(), name, type, std::ssize(values), &count,
                                         static_cast<void*>(values.data())),
                "cudnnBackendGetAttribute");
    return count;
  }
  [[nodiscard]] std::int64_t integer(cudnnBackendAttributeName_t name) const {
    std::int64_t value = 0;
    (void)get(name, CUDNN_TYPE_INT64, std::span(&value, 1));
    return value;
  }

 private:
  cuda::Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> owned_;
};

}  // namespace reprise::ops
