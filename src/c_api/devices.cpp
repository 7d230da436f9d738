#include <fmt/format.h>

#include "c_api/handles.h"
#include "c_api/streams.h"

// A function with C's linkage is the same one in every namespace, but GCC does not give it the
// visibility that it has in another.
namespace reprise::c_api {
extern "C" {
#pragma GCC visibility push(default)

RepriseStatus reprise_device_open(const char* name, const RepriseDeviceOptions* options,
                                  RepriseDevice** device) {
  return status_of("reprise_device_open", [&] {
    RepriseDevice** const result = required(device, "device");
    const RepriseDeviceOptions given = read_struct<32>(options, "options");
    if (given.streams < 0 || given.streams > 32) {
      throw InvalidArgument(fmt::format("streams is {}, not from 1 to 32", given.streams));
    }
    if (given.compute_stream != nullptr && given.lends_stream == 0) {
      throw InvalidArgument("compute_stream is set, but lends_stream is not");
    }
    DeviceOptions settings{.pool_limit_bytes = unless_zero(given.pool_limit_bytes)};
    if (given.streams != 0) settings.alternate_streams = given.streams - 1;
    if (given.lends_stream != 0) settings.compute_stream = LentStream{given.compute_stream};
    *result = NewHandle<RepriseDevice>(Device::open(required(name, "name"), settings)).give();
  });
}

RepriseStatus reprise_device_release(RepriseDevice* device) {
  return release("reprise_device_release", device);
}

RepriseStatus reprise_device_id(const RepriseDevice* device, RepriseDeviceKind* kind,
                                int32_t* index) {
  return status_of("reprise_device_id", [&] {
    const DeviceId id = checked(device, "device")->id();
    give(kind, id.kind == DeviceKind::cpu ? REPRISE_CPU : REPRISE_CUDA_GPU);
    give(index, id.index);
  });
}

RepriseStatus reprise_device_stream(const RepriseDevice* device, void** stream) {
  return status_of("reprise_device_stream", [&] {
    const Device owner = *checked(device, "device");
    *required(stream, "stream") = handle_of(owner.compute_stream(), owner.id().kind);
  });
}

RepriseStatus reprise_device_wait(const RepriseDevice* device) {
  return status_of("reprise_device_wait", [&] { checked(device, "device")->wait(); });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace reprise::c_api
