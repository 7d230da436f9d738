#pragma once

// Random fills of a floating tensor without gaps, run at once or recorded. Each is one draw from
// its device's sequence, dealt in the order of memory. So a seed gives the same numbers eagerly and
// in replay, and every replay draws new ones. The CPU and the GPU draw the same bits.

#include <cstdint>

#include "reprise/scope.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// Uniform numbers that are at least `low` and below `high`, in any dtype; equal bounds give that
/// one number. It throws if a bound is too large for the dtype, or none of its values lies between.
void fill_uniform(const Tensor& tensor, double low = 0, double high = 1,
                  SourceLine where = SourceLine::current());

/// Normal numbers, in any count. It throws if one could be too large for the dtype.
void fill_normal(const Tensor& tensor, double mean = 0, double deviation = 1,
                 SourceLine where = SourceLine::current());

/// One with `probability`, rounded to a multiple of 2^-24, and otherwise zero.
void fill_bernoulli(const Tensor& tensor, double probability,
                    SourceLine where = SourceLine::current());

/// While it lives, this thread's draws follow from `key` and leave the device's sequence alone. That
/// holds for fills, dropout, attention and sampling. They are numbered from `first`, and the same
/// key and number give the same bits. So a host with a generator of its own can pass a step a new
/// key as an input, and have a later step draw the same mask again.
class KeyedDraws {
 public:
  /// `key` is two adjacent int64 of any values. They are read when a draw runs.
  explicit KeyedDraws(Tensor key, std::uint64_t first = 0);
  ~KeyedDraws();
  KeyedDraws(const KeyedDraws&) = delete;
  KeyedDraws& operator=(const KeyedDraws&) = delete;
  KeyedDraws(KeyedDraws&&) = delete;
  KeyedDraws& operator=(KeyedDraws&&) = delete;

  /// The innermost of this thread, or null.
  [[nodiscard]] static KeyedDraws* current() noexcept;

  [[nodiscard]] const Tensor& key() const { return key_; }
  /// The number of the next draw, which no later one gets.
  [[nodiscard]] std::uint64_t take_number() { return next_++; }

 private:
  Tensor key_;
  std::uint64_t next_;
  KeyedDraws* outer_;
};

/// The seed and the count of draws of `device`, as one tensor under "random.state". It is the live
/// state and not a copy, so saving it and later loading into it resumes the sequence. While a
/// device with another name, sequence or seed is open, there is also an empty "random.tag@...", by
/// which a checkpoint finds this state in a union with the other's.
[[nodiscard]] NamedTensors random_state(const Device& device);

}  // namespace reprise
