// The calls of the file system and of oneDNN that can be made to fail.

#include <dirent.h>
#include <oneapi/dnnl/dnnl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "tests/faults/wrapper.h"

namespace {

template <auto kFailure, int kError>
struct SetsErrno {
  template <class Function, class... Arguments>
  static auto call(Function real, Arguments... arguments) -> decltype(real(arguments...)) {
    if (!reprise::test::must_fail(reprise::test::Operation::file_call)) return real(arguments...);
    errno = kError;
    return kFailure;
  }
};

// Thousands of runs would spend most of their time waiting for the disk.
struct SkipsSync {
  template <class Function>
  static int call(Function /*real*/, int descriptor) {
    return SetsErrno<-1, EIO>::call([](int) { return 0; }, descriptor);
  }
};

using OneDnnCall = reprise::test::FailsWith<dnnl_out_of_memory>;

}  // namespace

REPRISE_WRAP(fflush, SetsErrno<EOF, ENOSPC>)
REPRISE_WRAP(flock, SetsErrno<-1, ENOLCK>)
REPRISE_WRAP(fopen, SetsErrno<nullptr, EMFILE>)
REPRISE_WRAP(fsync, SkipsSync)
REPRISE_WRAP(fwrite, SetsErrno<0, ENOSPC>)
REPRISE_WRAP(opendir, SetsErrno<nullptr, EMFILE>)
REPRISE_WRAP(pread, SetsErrno<-1, EIO>)
REPRISE_WRAP(rename, SetsErrno<-1, EIO>)

REPRISE_WRAP(dnnl_convolution_backward_data_primitive_desc_create, OneDnnCall)
REPRISE_WRAP(dnnl_convolution_backward_weights_primitive_desc_create, OneDnnCall)
REPRISE_WRAP(dnnl_convolution_forward_primitive_desc_create, OneDnnCall)
REPRISE_WRAP(dnnl_engine_create, OneDnnCall)
REPRISE_WRAP(dnnl_matmul_primitive_desc_create, OneDnnCall)
REPRISE_WRAP(dnnl_memory_create, OneDnnCall)
REPRISE_WRAP(dnnl_memory_desc_clone, OneDnnCall)
REPRISE_WRAP(dnnl_memory_desc_create_with_strides, OneDnnCall)
REPRISE_WRAP(dnnl_memory_desc_create_with_tag, OneDnnCall)
REPRISE_WRAP(dnnl_primitive_attr_create, OneDnnCall)
REPRISE_WRAP(dnnl_primitive_create, OneDnnCall)
REPRISE_WRAP(dnnl_primitive_execute, OneDnnCall)
REPRISE_WRAP(dnnl_reorder_primitive_desc_create, OneDnnCall)
REPRISE_WRAP(dnnl_stream_create, OneDnnCall)
REPRISE_WRAP(dnnl_stream_wait, OneDnnCall)
