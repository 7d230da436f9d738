#include "c_api/streams.h"
#include "reprise/cuda.h"

namespace reprise::c_api {

void* cuda_handle(const Stream& stream) {
  return cuda::stream(stream);
}

}  // namespace reprise::c_api
