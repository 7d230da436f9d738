#include "backends/cuda/copier.h"

#include <cstring>
#include <utility>

#include "backends/cuda/check.h"
#include "backends/cuda/native.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

bool on_host(MemoryKind kind) {
  return kind == MemoryKind::pageable || kind == MemoryKind::pinned;
}

// A captured copy would keep the address of a piece of the ring, which is soon used again.
void refuse_capture(backend::Stream& stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(native(stream), &status), "cudaStreamIsCapturing");
  if (status != cudaStreamCaptureStatusNone) {
    throw InvalidState("Device::copy cannot be recorded, and its stream is being captured");
  }
}

}  // namespace

Copier::Copier(std::shared_ptr<memory::Heap> heap, std::size_t staging_bytes)
    : heap_(std::move(heap)), staging_bytes_(staging_bytes) {}

void Copier::copy(std::span<std::byte> to, std::span<const std::byte> from, backend::Stream& stream,
                  const CopyOptions& options) {
  const DeviceScope scope(stream.device());
  refuse_capture(stream);
  const Transfer transfer{.to = to,
                          .from = from,
                          .to_kind = kind_of(to, "Device::copy: the destination"),
                          .from_kind = kind_of(from, "Device::copy: the source"),
                          .stream = &stream};
  if (on_host(transfer.from_kind) && on_host(transfer.to_kind)) {
    stream.wait();
    std::memcpy(to.data(), from.data(), to.size());
  } else if (on_host(transfer.from_kind)) {
    upload(transfer, options);
  } else if (on_host(transfer.to_kind)) {
    download(transfer, options);
  } else {
    // Between two GPUs the driver uses their link if peer access is on, and else the host.
    transfer.enqueue_whole();
    if (options.blocking) stream.wait();
  }
}

void Copier::upload(const Transfer& transfer, const CopyOptions& options) {
  backend::Stream& stream = *transfer.stream;
  const bool source_stays = options.blocking || options.borrow_source;
  // Staging reads the source now, which is too early if a download has yet to fill it.
  const bool direct = staging_bytes_ == 0 || (transfer.from_kind == MemoryKind::pinned &&
                                              (source_stays || downloads_->overlap(transfer.from)));
  if (direct) {
    transfer.enqueue_whole();
  } else {
    ring().pass(transfer.from.size(), *stream.timeline(),
                [&](std::size_t offset, std::span<std::byte> piece) {
                  std::memcpy(piece.data(), &transfer.from[offset], piece.size());
                  stream.copy(&transfer.to[offset], piece.data(), piece.size());
                });
  }
  if (options.blocking || (direct && !source_stays)) stream.wait();
}

void Copier::download(const Transfer& transfer, const CopyOptions& options) {
  backend::Stream& stream = *transfer.stream;
  const bool pinned = transfer.to_kind == MemoryKind::pinned;
  if (pinned && !options.blocking) {
    transfer.enqueue_whole();
    downloads_->add(transfer.to, *stream.timeline());
  } else if (pinned || staging_bytes_ == 0) {
    transfer.enqueue_whole();
    stream.wait();
  } else {
    // The ring is locked for each piece, and others' uploads must not wait for this stream's past.
    stream.wait();
    ring().pass(transfer.to.size(), *stream.timeline(),
                [&](std::size_t offset, std::span<std::byte> piece) {
                  stream.copy(piece.data(), &transfer.from[offset], piece.size());
                  stream.wait();
                  std::memcpy(&transfer.to[offset], piece.data(), piece.size());
                });
  }
}

memory::StagingRing& Copier::ring() {
  const std::scoped_lock lock(ring_mutex_);
  if (!ring_) {
    ring_.emplace(
        heap_->reserve({.bytes = staging_bytes_, .space = Space::pinned, .tag = tags::kStaging}));
  }
  return *ring_;
}

}  // namespace reprise::cuda
