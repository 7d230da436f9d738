#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "backends/backend.h"
#include "backends/cuda/location.h"
#include "memory/heap.h"
#include "memory/pending_writes.h"
#include "memory/staging_ring.h"
#include "reprise/copy_options.h"

namespace reprise::cuda {

/// Chooses the way of each copy of one device from the kinds of its two ends. Unified memory counts
/// as a GPU's. Any thread may use it.
class Copier {
 public:
  Copier(std::shared_ptr<memory::Heap> heap, std::size_t staging_bytes);

  /// As `backend::Backend::copy`.
  void copy(std::span<std::byte> to, std::span<const std::byte> from, backend::Stream& stream,
            const CopyOptions& options);

 private:
  struct Transfer {
    std::span<std::byte> to;
    std::span<const std::byte> from;
    MemoryKind to_kind;
    MemoryKind from_kind;
    backend::Stream* stream;

    void enqueue_whole() const { stream->copy(to.data(), from.data(), to.size()); }
  };

  void upload(const Transfer& transfer, const CopyOptions& options);
  void download(const Transfer& transfer, const CopyOptions& options);
  [[nodiscard]] memory::StagingRing& ring();

  std::shared_ptr<memory::Heap> heap_;
  std::size_t staging_bytes_;
  std::mutex ring_mutex_;
  std::optional<memory::StagingRing> ring_;
  std::shared_ptr<memory::PendingWrites> downloads_ = memory::PendingWrites::of_process();
};

}  // namespace reprise::cuda
