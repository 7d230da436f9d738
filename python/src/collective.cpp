#include <nanobind/stl/chrono.h>

#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>

#include "bindings.h"
#include "reprise/communicator.h"
#include "reprise/error.h"
#include "reprise/optimizers.h"

REPRISE_DESTROY_WITHOUT_GIL(reprise::Communicator)
REPRISE_DESTROY_WITHOUT_GIL(reprise::DataParallel)

namespace reprise::python {
namespace {

using Seconds = std::chrono::duration<double>;

// PyTorch takes no read-only memory, even to send it.
nb::object view_of(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nb::none();
  auto* const data = const_cast<std::byte*>(bytes.data());  // NOLINT(*-const-cast)
  nb::object view = nb::steal(PyMemoryView_FromMemory(
      reinterpret_cast<char*>(data), static_cast<Py_ssize_t>(bytes.size()), PyBUF_WRITE));
  if (!view.is_valid()) throw nb::python_error();
  return view;
}

LentTransport join_through_gloo(std::chrono::milliseconds timeout) {
  const nb::object gloo =
      invoke(nb::module_::import_("reprise._gloo").attr("Gloo"), nb::make_tuple(timeout));
  return {.name = "gloo",
          .rank = nb::cast<int>(gloo.attr("rank")),
          .size = nb::cast<int>(gloo.attr("size")),
          .exchange = [exchange = share(nb::getattr(gloo, "exchange"))](
                          int tag, std::span<const LentTransport::Transfer> transfers) {
            const HeldGil gil;
            nb::list views;
            for (const auto& [rank, sent, received] : transfers) {
              views.append(nb::make_tuple(rank, view_of(sent), view_of(received)));
            }
            return nb::cast<std::vector<int>>(invoke(*exchange, nb::make_tuple(tag, views)));
          }};
}

CommunicatorOptions options_of(double timeout_seconds, std::optional<int> lent_mpi,
                               std::optional<std::uintptr_t> lent_nccl) {
  const Seconds timeout(timeout_seconds);
  if (std::isnan(timeout_seconds) || timeout < std::chrono::milliseconds(1) ||
      timeout > CommunicatorOptions::kLongestTimeout) {
    throw InvalidArgument("a communicator's timeout must be from 0.001 seconds to ten years");
  }
  CommunicatorOptions options{.timeout = std::chrono::round<std::chrono::milliseconds>(timeout),
                              .lent_mpi = lent_mpi,
                              .lent_nccl = std::bit_cast<void*>(lent_nccl.value_or(0))};
  if (!lent_mpi && options.lent_nccl == nullptr && started_by_torchrun()) {
    options.lent_transport = join_through_gloo(options.timeout);
  }
  return options;
}

void bind_communicator(nb::module_& module) {
  const DeviceOptions defaults;
  const double default_timeout = Seconds(CommunicatorOptions().timeout).count();
  nb::class_<Communicator>(module, "Communicator", R"(One rank of a job, with its device.

Every rank must make the same calls in the same order. Use it from one thread at a time.)")
      .def_static(
          "join",
          [](std::string_view name, std::uint64_t seed, bool tf32, bool deterministic,
             std::optional<std::size_t> pool_limit_bytes, const std::optional<Checks>& checks,
             double timeout, std::optional<int> lent_mpi, std::optional<std::uintptr_t> lent_nccl) {
            const CommunicatorOptions options = options_of(timeout, lent_mpi, lent_nccl);
            const ReleasedGil released;
            return Communicator::join(name,
                                      {.pool_limit_bytes = pool_limit_bytes,
                                       .seed = seed,
                                       .tf32 = tf32,
                                       .deterministic = deterministic,
                                       .checks = checks.value_or(Checks())},
                                      options);
          },
          "name"_a = "auto", nb::kw_only(), "seed"_a = defaults.seed, "tf32"_a = defaults.tf32,
          "deterministic"_a = defaults.deterministic, "pool_limit_bytes"_a = nb::none(),
          "checks"_a = nb::none(), "timeout"_a = default_timeout, "lent_mpi"_a = nb::none(),
          "lent_nccl"_a = nb::none(),
          R"(Joins the processes that mpirun or torchrun started, and opens this one's device.

A process that no launcher started is a job of one rank. "auto" and "cuda" give the ranks of a
machine its GPUs in turn. `timeout` is how many seconds a rank waits for the others. `lent_mpi` is
what `py2f()` gives of a communicator of mpi4py's, and `lent_nccl` an `ncclComm_t`.)")
      .def(
          "__init__",
          [](Communicator* self, const Device& device, double timeout, std::optional<int> lent_mpi,
             std::optional<std::uintptr_t> lent_nccl) {
            const CommunicatorOptions options = options_of(timeout, lent_mpi, lent_nccl);
            const ReleasedGil released;
            new (self) Communicator(device, options);
          },
          "device"_a, nb::kw_only(), "timeout"_a = default_timeout, "lent_mpi"_a = nb::none(),
          "lent_nccl"_a = nb::none(), "Joins with a device that is open already.")
      .def_prop_ro("device", [](const Communicator& self) { return self.device(); })
      .def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("size", &Communicator::size)
      .def_prop_ro("carrier", &Communicator::carrier,
                   R"(What carries the tensors: "NCCL", "MPI", "gloo" or "nothing".)")
      .def("check_same", &Communicator::check_same, "what"_a, "text"_a, WithoutGil(),
           "Raises `CommunicationError` on every rank unless all give the same `text`.")
      .def("merge", &Communicator::merge, "own"_a, WithoutGil(),
           "From each rank's own profile, that of the slowest rank, with a row for each.")
      .def("__repr__", [](const Communicator& self) {
        return "<Communicator, rank " + std::to_string(self.rank()) + " of " +
               std::to_string(self.size()) + " on " + to_string(self.device().id()) + ">";
      });
  nb::class_<RankProfile>(module, "RankProfile", "One rank's typical step, in microseconds.")
      .def_ro("host", &RankProfile::host)
      .def_ro("device", &RankProfile::device)
      .def_ro("step", &RankProfile::step)
      .def_ro("input_wait", &RankProfile::input_wait)
      .def_ro("work", &RankProfile::work, "In which a node other than a collective runs.")
      .def_ro("communication", &RankProfile::communication, "In which a collective runs.")
      .def_ro("exposed", &RankProfile::exposed, "In which only a collective runs.");
}

void bind_collective_ops(nb::module_& module) {
  nb::enum_<Combination>(module, "Combination", "How the ranks' elements are combined.")
      .value("sum", Combination::sum)
      .value("max", Combination::max)
      .value("min", Combination::min);
  const AllReduceOptions defaults;
  module
      .def(
          "all_reduce",
          [](const Communicator& ranks, const Tensor& x, Combination combination) {
            return all_reduce(ranks, x, combination, Call());
          },
          "ranks"_a, "x"_a, "combination"_a = defaults.combination,
          "On every rank, the combination of all ranks' `x`.")
      .def(
          "all_reduce",
          [](const Communicator& ranks, const std::vector<Tensor>& tensors, Combination combination,
             std::size_t bucket_bytes) {
            return all_reduce(ranks, tensors, {combination, bucket_bytes}, Call());
          },
          "ranks"_a, "tensors"_a, "combination"_a = defaults.combination, nb::kw_only(),
          "bucket_bytes"_a = defaults.bucket_bytes,
          "That of each of `tensors`, in few messages. Give first those that are made first.")
      .def(
          "broadcast",
          [](const Communicator& ranks, const Tensor& x, int root) {
            broadcast(ranks, x, root, Call());
          },
          "ranks"_a, "x"_a, "root"_a = 0, "Overwrites `x` with the `x` of rank `root`.")
      .def(
          "all_gather",
          [](const Communicator& ranks, const Tensor& x) { return all_gather(ranks, x, Call()); },
          "ranks"_a, "x"_a, "The row-major `x` [...] of every rank, as [ranks, ...].")
      .def(
          "reduce_scatter",
          [](const Communicator& ranks, const Tensor& x, Combination combination) {
            return reduce_scatter(ranks, x, combination, Call());
          },
          "ranks"_a, "x"_a, "combination"_a = defaults.combination,
          "For row-major `x` [ranks, ...], the combination of all ranks' `x[rank]`.");
}

void bind_data_parallel(nb::module_& module) {
  nb::class_<DataParallel>(module, "DataParallel",
                           "Has an optimizer take the mean of the ranks' gradients.")
      .def(
          "__init__",
          [](DataParallel* self, const Communicator& ranks, DType dtype, std::size_t bucket_bytes,
             bool shard) {
            new (self) DataParallel{
                .ranks = ranks, .dtype = dtype, .bucket_bytes = bucket_bytes, .shard = shard};
          },
          "ranks"_a, nb::kw_only(), "dtype"_a = DType::float32,
          "bucket_bytes"_a = AllReduceOptions().bucket_bytes, "shard"_a = false,
          R"(`dtype` is what gradients travel and are summed in: float32 or bfloat16.

With `shard` each rank keeps and updates only its share of the optimizer's state, and every rank
must call `save_checkpoint` for that state.)")
      .def_prop_ro("ranks", [](const DataParallel& self) { return self.ranks; })
      .def_ro("dtype", &DataParallel::dtype)
      .def_ro("bucket_bytes", &DataParallel::bucket_bytes)
      .def_ro("shard", &DataParallel::shard);
}

}  // namespace

void bind_collectives(nb::module_& module) {
  bind_communicator(module);
  bind_collective_ops(module);
  bind_data_parallel(module);
}

}  // namespace reprise::python
