#include "reprise/communicator.h"

#include <fmt/format.h>
#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/host_name.h"
#include "base/text.h"
#include "collective/group.h"
#include "collective/nccl_carrier.h"
#include "device/inventory.h"
#include "device/recording_mark.h"
#include "reprise/error.h"

namespace reprise {
namespace {

using collective::Group;
using collective::HostExchange;
using collective::Transport;

std::unique_ptr<Transport> transport_for(const CommunicatorOptions& options) {
  RecordingMark::refuse("making a communicator");
  if (options.timeout.count() <= 0 || options.timeout > CommunicatorOptions::kLongestTimeout) {
    throw InvalidArgument(
        fmt::format("CommunicatorOptions::timeout must be from 1 ms to ten years, not {} ms",
                    options.timeout.count()));
  }
  if (options.lent_transport) return collective::borrow_transport(options);
  if (options.lent_mpi) return collective::open_transport(options);
  if (options.lent_nccl != nullptr) return nullptr;
  if (started_by_torchrun()) {
    throw CommunicationError(
        "torchrun started this process as one of several, as RANK and WORLD_SIZE say, and has no "
        "MPI through which they could join: start them with mpirun, join from Python, or set "
        "CommunicatorOptions::lent_transport");
  }
  return collective::was_launched() ? collective::open_transport(options) : nullptr;
}

// This rank among those that have the same `resource`.
struct Sharing {
  int index = 0;
  int count = 1;
};

Sharing sharing_of(const HostExchange& hosts, const std::string& resource) {
  const std::vector<std::string> all = hosts.gather_texts(resource);
  return {.index = static_cast<int>(std::count(all.begin(), all.begin() + hosts.rank(), resource)),
          .count = static_cast<int>(std::ranges::count(all, resource))};
}

// A launcher may have bound each rank to cores of its own already.
std::string own_cores() {
  cpu_set_t cores{};
  (void)sched_getaffinity(0, sizeof cores, &cores);
  std::string text = host_name();
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores)) text += fmt::format(" {}", core);
  }
  return text;
}

collective::Seat choose_seat(std::string_view name, const HostExchange& hosts,
                             [[maybe_unused]] const CommunicatorOptions& options) {
  const std::optional<DeviceId> named = parse_device_name(name);
  const int turn = sharing_of(hosts, host_name()).index;
  collective::Seat seat{.rank = hosts.rank(), .hardware = named.value_or(DeviceId{})};
  const bool is_open = !named || name == "cuda";
  if constexpr (collective::kNcclBuilt) {
    if (options.lent_nccl != nullptr) {
      const collective::Seat lent = collective::seat_in_nccl(options.lent_nccl);
      return {.rank = lent.rank, .hardware = is_open ? lent.hardware : seat.hardware};
    }
  }
  if (!is_open) return seat;
  std::vector<DeviceId> gpus;
  for (const DeviceProperties& gpu : gpu_inventory().gpus) {
    if (gpu.supported) gpus.push_back(gpu.id);
  }
  if (!gpus.empty()) seat.hardware = gpus[turn % gpus.size()];
  return seat;
}

}  // namespace

bool started_by_torchrun() {
  const char* const size = std::getenv("WORLD_SIZE");
  if (size == nullptr || std::string_view(size) == "1" || !std::getenv("RANK")) return false;
  // Under mpirun a script may set those two for PyTorch. But Slurm or mpirun may start torchrun.
  return !collective::was_launched() || std::getenv("TORCHELASTIC_RUN_ID") != nullptr;
}

Communicator Communicator::join(std::string_view device_name, const DeviceOptions& device_options,
                                const CommunicatorOptions& options) {
  std::unique_ptr<Transport> transport = transport_for(options);
  const HostExchange hosts = transport ? HostExchange(*transport) : HostExchange();
  const auto [rank, hardware] = choose_seat(device_name, hosts, options);
  const int sharers = sharing_of(hosts, own_cores()).count;
  if (hardware.kind == DeviceKind::cpu && sharers > 1 && !std::getenv("OMP_NUM_THREADS")) {
    omp_set_num_threads(std::max(1, omp_get_num_procs() / sharers));
  }
  DeviceOptions own = device_options;
  own.random_sequence = static_cast<std::uint32_t>(rank);
  return Communicator(std::make_shared<Group>(Device::open(to_string(hardware), own),
                                              std::move(transport), options));
}

Communicator::Communicator(const Device& device, const CommunicatorOptions& options)
    : impl_(std::make_shared<Group>(device, transport_for(options), options)) {}

Communicator::Communicator(std::shared_ptr<Group> impl) noexcept : impl_(std::move(impl)) {}

const Device& Communicator::device() const {
  return impl()->device();
}

int Communicator::rank() const {
  return impl()->carrier().rank();
}

int Communicator::size() const {
  return impl()->carrier().size();
}

std::string_view Communicator::carrier() const {
  return impl()->carrier().name();
}

void Communicator::check_same(std::string_view what, std::string_view text) const {
  RecordingMark::refuse("Communicator::check_same");
  device().wait();  // So that no rank passes on a result that has yet to turn out wrong.
  impl()->meet({printable(what), fmt::format("a check of {}\n{}", printable(what), text)});
}

const std::shared_ptr<Group>& Communicator::impl() const {
  if (!impl_) throw InvalidState("this communicator was moved from");
  return impl_;
}

}  // namespace reprise
