#pragma once

// Collectives between GPUs. These exist only where `kNcclBuilt`.

#include <chrono>
#include <memory>
#include <string>

#include "collective/carrier.h"

namespace reprise::collective {

inline constexpr bool kNcclBuilt = REPRISE_NCCL;

/// Loads NCCL, and gives a text that is the same for ranks which NCCL takes to be on one GPU.
/// Throws `CommunicationError`.
[[nodiscard]] std::string identify_for_nccl(DeviceId gpu);

/// For ranks that each have a GPU of their own. All of them call it.
[[nodiscard]] std::unique_ptr<Carrier> make_nccl_carrier(const Device& device, Transport& transport,
                                                         std::chrono::milliseconds timeout);

/// On `CommunicatorOptions::lent_nccl`.
[[nodiscard]] std::unique_ptr<Carrier> borrow_nccl_carrier(const Device& device,
                                                           const CommunicatorOptions& options);

/// Where a rank is.
struct Seat {
  int rank = 0;
  DeviceId hardware;
};

/// That of an `ncclComm_t`.
[[nodiscard]] Seat seat_in_nccl(void* communicator);

}  // namespace reprise::collective
