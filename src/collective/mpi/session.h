#pragma once

// MPI's life in this process.

#include <chrono>
#include <string_view>

namespace reprise::collective::mpi {

/// Unless `status` is success, throws `CommunicationError` with `call` and MPI's message.
void check(int status, std::string_view call);

/// Starts MPI unless the host has. Reprise then also ends it, when the process exits with status 0.
/// After any other exit the launcher must end the other ranks, and does so only if MPI was not
/// ended. Throws `CommunicationError` if they take longer than `timeout` to start.
void start(std::chrono::milliseconds timeout);

/// Notes that a call will never finish, so that MPI cannot be ended.
void note_abandoned_call() noexcept;

[[nodiscard]] bool has_ended() noexcept;

}  // namespace reprise::collective::mpi
