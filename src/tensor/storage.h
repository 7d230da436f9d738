#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/label.h"
#include "reprise/device.h"
#include "tensor/byte_set.h"

namespace reprise::ops {
struct Shard;
}  // namespace reprise::ops

namespace reprise::runtime {

class RecordedConstants;

/// The float32 elements of a storage, rounded. Only steps use it, which take turns on their device.
struct NarrowCopy {
  DType dtype = DType::bfloat16;
  Reservation memory;                    ///< Empty before the first step.
  std::optional<std::uint64_t> version;  ///< That of the storage whose elements it has.
};

/// The bytes behind one or more tensors. Any thread may call any member.
class Storage {
 public:
  /// How gradients see these bytes.
  enum class Role : std::uint8_t {
    constant,
    leaf,      ///< Under `track_gradient`. Updates in place are expected.
    computed,  ///< The output of an op with history, which a write in place would falsify.
  };

  /// Whether other storages lie over the same memory. See shared_memory.h.
  enum class Sharing : std::uint8_t { none, possible, seen };

  /// Which temporary of which recording a storage stands for.
  struct Temporary {
    /// Stands for the recording, and is held, so that no later one has its address.
    std::shared_ptr<const RecordedConstants> recording;
    std::uint32_t buffer = 0;
  };

  Storage(Device device, Label label, Reservation memory);
  /// Borrowed memory.
  Storage(Device device, Label label, std::span<std::byte> memory, std::shared_ptr<void> owner);
  /// No memory: a buffer of a plan, or a value that is lost. Using it where memory is needed is an
  /// error that ends in `why_absent`, a literal.
  Storage(Device device, Label label, std::size_t bytes, std::string_view why_absent,
          std::size_t misalignment = 0);
  /// Likewise, for a temporary.
  Storage(Device device, Label label, std::size_t bytes, std::string_view why_absent,
          Temporary temporary);

  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  Storage(Storage&&) = delete;
  Storage& operator=(Storage&&) = delete;

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] std::size_t size_bytes() const { return size_bytes_; }
  [[nodiscard]] bool has_memory() const { return why_absent_.empty(); }
  /// Throws `InvalidState`, naming the tensor, if there is no memory.
  [[nodiscard]] std::byte* data() const;
  /// The address that it has or will have, modulo `kOperandAlignment`.
  [[nodiscard]] std::size_t misalignment() const;
  /// Its `recording` is null for any other storage.
  [[nodiscard]] const Temporary& temporary() const { return temporary_; }

  [[nodiscard]] Label label() const;
  void rename(std::string name);
  /// Renames a storage that has no name yet, as one from `Device::empty` has none.
  void name_after_writer(const std::string& name);

  /// Counts the writes since the value was made.
  [[nodiscard]] std::uint64_t version() const { return version_; }
  void note_write() { ++version_; }

  /// The count that the owner of borrowed memory keeps of its own writes, or zero.
  [[nodiscard]] std::uint64_t outside_writes() const { return count_writes_ ? count_writes_() : 0; }
  /// Call it before another thread sees the storage.
  void count_outside_writes(std::function<std::uint64_t()> count) {
    count_writes_ = std::move(count);
  }

  /// Whether history has ever held it.
  [[nodiscard]] bool was_saved() const { return was_saved_; }
  void note_saved() { was_saved_ = true; }

  [[nodiscard]] Sharing sharing() const { return sharing_; }
  void set_sharing(Sharing sharing) const { sharing_ = sharing; }

  /// All who ask for one dtype in a row share it, for as long as any of them holds it.
  [[nodiscard]] std::shared_ptr<NarrowCopy> narrow_copy(DType dtype);

  [[nodiscard]] bool read_only() const { return read_only_; }
  /// For memory that its owner lent as such. Call it before another thread sees the storage.
  void make_read_only() { read_only_ = true; }
  /// Throws `InvalidArgument`, naming the tensor, if it is read-only.
  void check_writable() const;

  /// Null unless it is one rank's part of an optimizer's state.
  [[nodiscard]] const ops::Shard* shard() const { return shard_.get(); }
  /// Call it before another thread sees the storage.
  void set_shard(std::shared_ptr<const ops::Shard> shard) { shard_ = std::move(shard); }

  // Bytes are invalid from a failure that left them half written until they are overwritten.
  // Borrowed memory never is, since its owner reads and restores it unseen. See validity.h.

  [[nodiscard]] bool has_invalid_bytes() const { return has_invalid_bytes_; }
  [[nodiscard]] ByteSet invalid_bytes() const;
  /// `why` ends the message of `refuse_invalid`, and is null if the host had no memory for it.
  void invalidate(const Elements& elements, std::shared_ptr<const std::string> why) noexcept;
  void revalidate(const Elements& elements);
  /// Throws `InvalidState`, naming the tensor and the failure.
  [[noreturn]] void refuse_invalid() const;

  [[nodiscard]] Role role() const { return role_; }
  void set_role(Role role) { role_ = role; }

  /// The write that made the value in a way that gradients cannot follow, or null.
  [[nodiscard]] std::shared_ptr<Origin> barrier() const;
  void set_barrier(std::shared_ptr<Origin> barrier);

  /// Prepares for work on `stream`. The memory was allocated and will be released in the compute
  /// stream's order, so another stream joins that order at its first use and before the release.
  void use_on(const Stream& stream);

  /// Makes the storage as good as a new one, once no tensor refers to it.
  void recycle();

 private:
  void rejoin_compute_stream();
  [[nodiscard]] ByteSet all_bytes() const;

  Device device_;
  Reservation reservation_;
  std::shared_ptr<void> owner_;
  std::byte* data_ = nullptr;
  std::size_t size_bytes_;
  std::string_view why_absent_;
  std::size_t absent_misalignment_ = 0;
  bool read_only_ = false;
  std::atomic<std::uint64_t> version_ = 0;
  std::function<std::uint64_t()> count_writes_;
  std::shared_ptr<const ops::Shard> shard_;
  std::atomic<bool> was_saved_ = false;
  mutable std::atomic<Sharing> sharing_ = Sharing::none;
  std::atomic<Role> role_ = Role::constant;
  std::atomic<bool> has_invalid_bytes_ = false;

  mutable std::mutex mutex_;
  Label label_;
  std::shared_ptr<Origin> barrier_;
  std::vector<std::shared_ptr<backend::Stream>> other_streams_;
  std::weak_ptr<NarrowCopy> narrow_copy_;
  Temporary temporary_;
  ByteSet invalid_bytes_;  // Empty also where all are invalid, which takes no memory to note.
  std::shared_ptr<const std::string> why_invalid_;
};

/// The name of `device` in an error that has just named `first`, which may be the same hardware.
[[nodiscard]] std::string describe_other(const Device& device, const Device& first);

/// The runtime's way into a `Tensor`.
struct TensorAccess {
  [[nodiscard]] static Tensor make(std::shared_ptr<Storage> storage, const Layout& layout,
                                   std::size_t offset_bytes = 0);

  /// Throws `InvalidArgument` for an undefined tensor.
  [[nodiscard]] static const std::shared_ptr<Storage>& storage(const Tensor& tensor);
  [[nodiscard]] static std::size_t offset_bytes(const Tensor& tensor) {
    return tensor.offset_bytes_;
  }
  [[nodiscard]] static std::byte* address(const Tensor& tensor) {
    return storage(tensor)->data() + tensor.offset_bytes_;
  }
  [[nodiscard]] static std::span<std::byte> extent(const Tensor& tensor) {
    return {address(tensor), tensor.layout_.extent_bytes()};
  }

  [[nodiscard]] static Lineage& lineage(Tensor& tensor) { return tensor.lineage_; }
  [[nodiscard]] static const Lineage& lineage(const Tensor& tensor) { return tensor.lineage_; }

  /// Null where gradients cannot follow a write through the tensor.
  [[nodiscard]] static std::shared_ptr<ViewBase>& base(Tensor& tensor) { return tensor.base_; }
  [[nodiscard]] static const std::shared_ptr<ViewBase>& base(const Tensor& tensor) {
    return tensor.base_;
  }
};

}  // namespace reprise::runtime
