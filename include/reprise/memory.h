#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// Where memory comes from. On the CPU every space is host memory.
enum class Space : std::uint8_t {
  device,     ///< The device's pool.
  temporary,  ///< The scratch stack, or the pool when that is full. For brief, eager work.
  unified,    ///< Managed memory, which the host and the device can both address.
  pinned,     ///< Page-locked host memory, which asynchronous copies need.
};

/// The enumerator's name.
[[nodiscard]] std::string_view to_string(Space space) noexcept;

/// The tags that Reprise gives its own allocations. Any other text is a tag too.
namespace tags {
inline constexpr std::string_view kWeights = "weights";
inline constexpr std::string_view kActivations = "activations";
inline constexpr std::string_view kWorkspace = "workspace";
inline constexpr std::string_view kScratch = "scratch";    ///< The scratch stack as a whole.
inline constexpr std::string_view kOverflow = "overflow";  ///< What did not fit on that stack.
inline constexpr std::string_view kStaging = "staging";    ///< Pinned buffers that copies pass.
}  // namespace tags

/// A source of raw device memory, which a host may lend to stand beneath a device's pool. The pool
/// asks for large chunks, one call at a time, and returns each only when no work uses it. These
/// calls hold the pool's lock, so they must not call back into the device.
class Allocator {
 public:
  Allocator() = default;
  virtual ~Allocator() = default;
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  Allocator(Allocator&&) = delete;
  Allocator& operator=(Allocator&&) = delete;

  /// Memory aligned to 256 bytes that any stream may use at once, or null if there is none.
  [[nodiscard]] virtual void* allocate(std::size_t bytes) = 0;
  virtual void deallocate(void* pointer, std::size_t bytes) noexcept = 0;
};

/// The size of a device's scratch stack, which is allocated at its first use.
class ScratchSize {
 public:
  [[nodiscard]] static constexpr ScratchSize bytes(std::size_t count) noexcept {
    return {count, 0};
  }
  /// A share of the device's total memory, from 0 to 1.
  [[nodiscard]] static ScratchSize fraction(double share);
  [[nodiscard]] static constexpr ScratchSize none() noexcept { return {0, 0}; }

  /// The size on a device that has `total_bytes` of memory.
  [[nodiscard]] std::size_t resolve(std::size_t total_bytes) const noexcept;

 private:
  constexpr ScratchSize(std::size_t bytes, double share) noexcept : bytes_(bytes), share_(share) {}

  std::size_t bytes_;
  double share_;
};

/// Owns a block of memory aligned to 256 bytes, from `Device::reserve`. The block goes back in
/// stream order: work that was added to its stream before the release may still use it. A
/// reservation may outlive its `Device`.
class Reservation {
 public:
  Reservation() noexcept;
  REPRISE_INTERNAL explicit Reservation(std::unique_ptr<memory::Lease> impl) noexcept;
  ~Reservation();
  Reservation(Reservation&&) noexcept;
  Reservation& operator=(Reservation&&) noexcept;
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  /// Null if the reservation is empty.
  [[nodiscard]] void* data() const noexcept;
  [[nodiscard]] std::size_t size_bytes() const noexcept;
  [[nodiscard]] std::span<std::byte> bytes() const noexcept;

  /// Gives the block back now, and leaves the reservation empty.
  void release() noexcept;

 private:
  std::unique_ptr<memory::Lease> impl_;
};

/// What one tag holds in one space, in requested bytes.
struct TagUsage {
  std::string tag;
  Space space = Space::device;
  std::size_t live_bytes = 0;
  std::size_t peak_bytes = 0;
  std::size_t live_count = 0;
  std::size_t total_count = 0;  ///< Allocations ever made.
};

/// A device's memory at one moment. Devices that share a pool share its figures.
struct MemoryReport {
  std::vector<TagUsage> tags;
  std::size_t pool_bytes = 0;        ///< Device memory that the pool holds, in use or idle.
  std::size_t pool_peak_bytes = 0;   ///< The most that it has held.
  std::size_t live_bytes = 0;        ///< The part of the pool that is in use.
  std::size_t live_peak_bytes = 0;   ///< The most that has been in use.
  std::size_t allocation_count = 0;  ///< Reservations ever made, in all spaces.
  std::size_t scratch_bytes = 0;
  std::size_t scratch_left_bytes = 0;
  std::size_t overflow_count = 0;  ///< Temporary reservations that the stack could not take.
  std::size_t free_bytes = 0;      ///< Of the whole GPU, or of the machine for the CPU.
  std::size_t total_bytes = 0;

  /// The figures of one tag, all zero if it was never used.
  [[nodiscard]] TagUsage usage(std::string_view tag, Space space = Space::device) const;

  /// A row for each tag, then the totals.
  [[nodiscard]] std::string table() const;
};

}  // namespace reprise
