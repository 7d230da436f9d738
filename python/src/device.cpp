#include "reprise/device.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/variant.h>

#include <bit>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <variant>

#include "bindings.h"
#include "cuda_stream.h"

REPRISE_DESTROY_WITHOUT_GIL(reprise::Device)

namespace reprise::python {
namespace {

// An allocator runs under the pool's lock, which a tensor that the collector found would need too.
class PausedCollector {
 public:
  PausedCollector() {
    if (pauses().count++ == 0) pauses().was_enabled = PyGC_Disable() != 0;
  }
  ~PausedCollector() {
    if (--pauses().count == 0 && pauses().was_enabled) PyGC_Enable();
  }
  PausedCollector(const PausedCollector&) = delete;
  PausedCollector& operator=(const PausedCollector&) = delete;

 private:
  struct Pauses {
    int count = 0;
    bool was_enabled = false;
  };

  // The GIL guards them.
  static Pauses& pauses() {
    static Pauses all;
    return all;
  }
};

class PythonAllocator final : public Allocator {
 public:
  explicit PythonAllocator(nb::handle allocator)
      : allocate_(share(nb::getattr(allocator, "allocate"))),
        deallocate_(share(nb::getattr(allocator, "deallocate"))) {}

  void* allocate(std::size_t bytes) override {
    const HeldGil gil;
    const PausedCollector paused;
    std::uintptr_t address = 0;
    if (!nb::try_cast(invoke(*allocate_, nb::make_tuple(bytes)), address)) {
      throw nb::type_error("an allocator's allocate must return an address, or 0 if it has none");
    }
    return std::bit_cast<void*>(address);
  }

  void deallocate(void* pointer, std::size_t bytes) noexcept override {
    if (!nb::is_alive()) return;
    const HeldGil gil;
    const PausedCollector paused;
    // The pool may be going because an exception unwinds the frame that held its device.
    const nb::error_scope pending;
    try {
      invoke(*deallocate_, nb::make_tuple(std::bit_cast<std::uintptr_t>(pointer), bytes));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(*deallocate_);
    } catch (const std::exception&) {
      PyErr_NoMemory();  // For the arguments.
      PyErr_WriteUnraisable(deallocate_->ptr());
    }
  }

 private:
  SharedObject allocate_;
  SharedObject deallocate_;
};

Device open(std::string_view name, int alternate_streams,
            std::optional<std::uintptr_t> compute_stream, nb::handle allocator,
            const Device* share_pool_with, std::optional<std::size_t> pool_limit_bytes,
            std::variant<std::size_t, double> scratch, std::size_t staging_bytes,
            std::uint64_t seed, std::uint32_t random_sequence, bool tf32, bool deterministic,
            bool plan_only, const std::optional<std::filesystem::path>& cache_folder,
            const std::optional<Checks>& checks) {
  DeviceOptions options{.alternate_streams = alternate_streams,
                        .share_pool_with = share_pool_with,
                        .pool_limit_bytes = pool_limit_bytes,
                        .scratch = scratch.index() == 0
                                       ? ScratchSize::bytes(std::get<std::size_t>(scratch))
                                       : ScratchSize::fraction(std::get<double>(scratch)),
                        .staging_bytes = staging_bytes,
                        .seed = seed,
                        .random_sequence = random_sequence,
                        .tf32 = tf32,
                        .deterministic = deterministic,
                        .plan_only = plan_only,
                        .checks = checks.value_or(Checks())};
  if (compute_stream) options.compute_stream = LentStream{std::bit_cast<void*>(*compute_stream)};
  if (!allocator.is_none()) options.allocator = std::make_shared<PythonAllocator>(allocator);
  if (cache_folder) options.cache_folder = cache_folder->string();
  const ReleasedGil released;
  return Device::open(name, options);
}

void bind_checks(nb::module_& module) {
  nb::class_<Checks>(module, "Checks",
                     "Slow ways of running that find the node at fault. $REPRISE_CHECKS adds more.")
      .def(
          "__init__",
          [](Checks* self, bool faults, bool finite, bool closures) {
            new (self) Checks{.faults = faults, .finite = finite, .closures = closures};
          },
          nb::kw_only(), "faults"_a = false, "finite"_a = false, "closures"_a = false)
      .def_ro("faults", &Checks::faults, "Waits for each node, so that `DeviceLost` names it.")
      .def_ro("finite", &Checks::finite, "Raises `CheckFailed` for the first NaN or infinity.")
      .def_ro("closures", &Checks::closures,
              "Raises `CheckFailed` for a closure that breaks its promises.");
}

void bind_reports(nb::module_& module) {
  nb::class_<DeviceProperties>(module, "DeviceProperties", "A piece of hardware.")
      .def_prop_ro("id", [](const DeviceProperties& self) { return to_string(self.id); })
      .def_ro("name", &DeviceProperties::name)
      .def_ro("memory_bytes", &DeviceProperties::memory_bytes)
      .def_ro("processors", &DeviceProperties::processors)
      .def_ro("compute_major", &DeviceProperties::compute_major)
      .def_ro("compute_minor", &DeviceProperties::compute_minor)
      .def_ro("max_threads_per_block", &DeviceProperties::max_threads_per_block)
      .def_ro("shared_memory_bytes_per_block", &DeviceProperties::shared_memory_bytes_per_block)
      .def_ro("supported", &DeviceProperties::supported)
      .def("__repr__", [](const DeviceProperties& self) {
        return "<DeviceProperties " + to_string(self.id) + ", " + self.name + ">";
      });
  module.def("list_devices", &list_devices, WithoutGil(), "The CPU, then every visible GPU.");

  nb::enum_<Space>(module, "Space", "Where memory comes from.")
      .value("device", Space::device)
      .value("temporary", Space::temporary)
      .value("unified", Space::unified)
      .value("pinned", Space::pinned);
  nb::class_<TagUsage>(module, "TagUsage", "What one tag holds in one space, in requested bytes.")
      .def_ro("tag", &TagUsage::tag)
      .def_ro("space", &TagUsage::space)
      .def_ro("live_bytes", &TagUsage::live_bytes)
      .def_ro("peak_bytes", &TagUsage::peak_bytes)
      .def_ro("live_count", &TagUsage::live_count)
      .def_ro("total_count", &TagUsage::total_count);
  nb::class_<MemoryReport>(module, "MemoryReport", "A device's memory at one moment.")
      .def_ro("tags", &MemoryReport::tags)
      .def_ro("pool_bytes", &MemoryReport::pool_bytes)
      .def_ro("pool_peak_bytes", &MemoryReport::pool_peak_bytes)
      .def_ro("live_bytes", &MemoryReport::live_bytes)
      .def_ro("live_peak_bytes", &MemoryReport::live_peak_bytes)
      .def_ro("allocation_count", &MemoryReport::allocation_count)
      .def_ro("scratch_bytes", &MemoryReport::scratch_bytes)
      .def_ro("scratch_left_bytes", &MemoryReport::scratch_left_bytes)
      .def_ro("overflow_count", &MemoryReport::overflow_count)
      .def_ro("free_bytes", &MemoryReport::free_bytes)
      .def_ro("total_bytes", &MemoryReport::total_bytes)
      .def("usage", &MemoryReport::usage, "tag"_a, "space"_a = Space::device,
           "The figures of one tag, all zero if it was never used.")
      .def("table", &MemoryReport::table, "A row for each tag, then the totals.")
      .def("__str__", &MemoryReport::table);
}

void bind_tensor_makers(nb::class_<Device>& device) {
  const auto def_maker = [&](const char* name, decltype(&Device::empty) make, const char* doc) {
    device.def(
        name,
        [make](const Device& self, const Shape& shape, DType dtype, std::string_view tag) {
          return (self.*make)(shape, {.dtype = dtype, .tag = tag}, Call());
        },
        "shape"_a, nb::kw_only(), "dtype"_a = TensorOptions().dtype, "tag"_a = TensorOptions().tag,
        doc);
  };
  def_maker("empty", &Device::empty, "A dense tensor of unspecified values.");
  def_maker("zeros", &Device::zeros, "A dense tensor of zeros. Each replay clears it again.");
  device
      .def("tensor", &tensor_of, "values"_a, nb::kw_only(), "dtype"_a = nb::none(),
           "tag"_a = TensorOptions().tag,
           "A copy of a number, nested lists or a host array. Float64 becomes float32.")
      .def(
          "borrow",
          [](const Device& self, std::uintptr_t pointer, const Layout& layout, nb::handle owner) {
            const auto kept =
                owner.is_none() ? nullptr : std::const_pointer_cast<nb::object>(share(owner));
            return self.borrow(std::bit_cast<void*>(pointer), layout, kept, Call());
          },
          "pointer"_a, "layout"_a, "owner"_a = nb::none(),
          "A tensor over the caller's memory, which must stay valid until the last work on it has\n"
          "run. `owner` is kept until the last tensor over it is gone.");
}

}  // namespace

nb::class_<Device> bind_device(nb::module_& module) {
  bind_checks(module);
  bind_reports(module);
  const DeviceOptions defaults;
  nb::class_<Device> device(module, "Device",
                            "A CPU or one GPU, with its own streams, memory and random state.");
  device
      .def_static("open", &open, "name"_a = "auto", nb::kw_only(),
                  "alternate_streams"_a = defaults.alternate_streams,
                  "compute_stream"_a = nb::none(), "allocator"_a = nb::none(),
                  "share_pool_with"_a = nb::none(), "pool_limit_bytes"_a = nb::none(),
                  "scratch"_a = defaults.scratch.resolve(SIZE_MAX),
                  "staging_bytes"_a = defaults.staging_bytes, "seed"_a = defaults.seed,
                  "random_sequence"_a = defaults.random_sequence, "tf32"_a = defaults.tf32,
                  "deterministic"_a = defaults.deterministic, "plan_only"_a = defaults.plan_only,
                  "cache_folder"_a = nb::none(), "checks"_a = nb::none(),
                  R"(Opens "cpu", "cuda", "cuda:N" or "auto". Each call makes an independent device.

`compute_stream` is the handle of a CUDA stream that outlives the device. `allocator` has
`allocate(bytes) -> int`, which gives an address aligned to 256 bytes or else 0, and
`deallocate(pointer, bytes)`; neither may use Reprise or run the garbage collector. `scratch` is a
number of bytes, or as a float a share of the device's memory. Devices that differ in
`random_sequence` draw unrelated numbers from one seed.)")
      .def_prop_ro(
          "id", [](const Device& self) { return to_string(self.id()); }, R"("cpu" or "cuda:N".)")
      .def_prop_ro("properties", [](const Device& self) { return self.properties(); })
      .def_prop_ro(
          "compute_stream",
          [](const Device& self) {
            const ReleasedGil released;
            return stream_handle(self, self.compute_stream());
          },
          "The handle of the CUDA stream on which ops and programs run. Zero on the CPU.")
      .def(
          "wait",
          [](const Device& self) {
            wait_interruptibly(self);
            self.wait();
          },
          WithoutGil(), "Blocks until the streams of this device are idle.")
      .def("memory", &Device::memory, WithoutGil())
      .def("release_idle_memory", &Device::release_idle_memory, WithoutGil(),
           "Returns the pool's idle chunks to their allocator.")
      .def("seed", &Device::seed, "seed"_a, WithoutGil(),
           "Starts the random sequence again, for eager work and recorded programs alike.")
      .def(
          "__eq__", [](const Device& self, const Device& other) { return self == other; },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const Device& self) { return self.id().index; })
      .def("__repr__", [](const Device& self) {
        return "<Device " + to_string(self.id()) + ", " + self.properties().name + ">";
      });
  bind_tensor_makers(device);
  return device;
}

}  // namespace reprise::python
