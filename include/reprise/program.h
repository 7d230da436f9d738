#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "reprise/passes.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

struct ProgramOptions {
  /// Runs the nodes one after another, so that no memory is spent on overlap.
  bool serial = false;
  /// The passes that are switched off. With `all_passes()`, each op is a node.
  std::set<Pass> without;
  /// Records the body under `Autocast` of this dtype. A caller's own policy never reaches the body.
  std::optional<DType> autocast;
  /// How many sets of shapes keep their plan. The least recently used one is dropped. By default
  /// that is 16, and grows with each dropped one that comes back, up to 1024 or about 512 MiB.
  std::optional<std::size_t> max_plans;
  /// The largest arena that a plan may have. To fit, it drops activations and computes them again.
  /// If that is not enough, planning throws `OutOfMemory` with the least budget that would do.
  std::optional<std::size_t> memory_budget_bytes;
  /// Promises that the body does the same at every call, as one that a compiler made does. It is
  /// then run once for each plan, and never again to compare.
  bool fixed_body = false;
};

/// The verified order, streams and memory of a program for one set of shapes. It never changes.
class Plan {
 public:
  REPRISE_INTERNAL explicit Plan(std::shared_ptr<const graph::Plan> impl) noexcept
      : impl_(std::move(impl)) {}

  [[nodiscard]] std::size_t node_count() const;
  /// The size of the one block that holds all intermediates and workspaces.
  [[nodiscard]] std::size_t arena_bytes() const;
  /// The most bytes of it that are in use at once when the nodes run in the plan's order.
  [[nodiscard]] std::size_t live_peak_bytes() const;
  /// Of the 16-bit copies of weights that each step leaves for the next, beside the arena.
  [[nodiscard]] std::size_t carried_bytes() const;

  /// A listing of the nodes and buffers, for people to read.
  [[nodiscard]] std::string text() const;
  /// The nodes and their dependences in Graphviz's DOT language.
  [[nodiscard]] std::string dot() const;

 private:
  std::shared_ptr<const graph::Plan> impl_;
};

/// A step that is recorded once for each set of input shapes and then replayed, from
/// `Device::record`. A call enqueues on the compute stream and does not wait for the device, except
/// where the first for new shapes times algorithms: see `Pass::tune`. Calls from several threads
/// take turns.
///
/// For each set of shapes the body also runs, without running its ops, at calls 2, 5, 10, 20, 50,
/// 100, 200 and every 500th, so all that it refers to must live as long as the program is called.
/// If it has changed, the call is planned anew. If earlier calls may have missed that change, or if
/// it changes at almost every call, the call throws `InvalidState` with the line instead.
///
/// Inside another program's body, its ops join that step, under its own `autocast` and budget.
///
/// Inputs are used by reference, wherever they lie: the step sees their values at the time of the
/// call, and its writes to them are seen. Results are never overwritten while they are held.
///
/// A failure before the launch changes no tensor. After one in the middle of a step, using what the
/// step writes throws `InvalidState` until that is overwritten, as by loading a checkpoint.
class Program {
 public:
  using Body = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

  Program(const Device& device, Body body, const ProgramOptions& options);
  ~Program();
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  /// Runs a step whose body returns one tensor, or none (then the result is undefined).
  template <std::convertible_to<Tensor>... Inputs>
  Tensor operator()(const Inputs&... inputs) {
    return call(std::array<Tensor, sizeof...(Inputs)>{inputs...});
  }

  /// Runs a step, and returns all that its body returned.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

  /// Runs a step that writes its results into `outputs`, which have the results' layouts.
  void run_into(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

  /// Records and plans the step for inputs like these, if it has not yet. Nothing runs, and the
  /// next such call uses this recording.
  Plan plan(const std::vector<Tensor>& inputs);

  /// Says that something which the body reads may have changed, such as a number or a flag, or what
  /// one of its closures captures. The next call for each set of shapes runs the body to see.
  void recheck();

  /// The value that the latest step passed to `keep` under `name`.
  [[nodiscard]] Tensor kept(std::string_view name) const;

  [[nodiscard]] REPRISE_INTERNAL runtime::ProgramState& impl() const;

 private:
  Tensor call(std::span<const Tensor> inputs);

  std::unique_ptr<runtime::ProgramState> impl_;
};

/// Makes the value that `tensor` has now an output of the step being recorded, which
/// `Program::kept` returns after each run. It does nothing in eager work.
void keep(std::string_view name, const Tensor& tensor, SourceLine where = SourceLine::current());

namespace detail {

void check_input_count(std::size_t given, std::size_t expected);

/// For the bindings, at the end of a body that has changed `variable` from some tensors to others.
/// Throws `InvalidState` if it has put a value of the step in the place of state that it read.
void check_not_rebound(std::string_view variable, std::span<const Tensor> before,
                       std::span<const Tensor> after);

template <class Body, class... Inputs>
std::vector<Tensor> results_of(Body& body, const Inputs&... inputs) {
  if constexpr (std::is_void_v<std::invoke_result_t<Body&, const Inputs&...>>) {
    body(inputs...);
    return {};
  } else {
    return std::vector<Tensor>{body(inputs...)};
  }
}

// A struct, since nvcc expands an alias that ignores its argument and then finds no pack.
template <std::size_t>
struct TensorAt {
  using type = const Tensor&;
};

// Tries one more tensor argument until the body accepts them.
template <class Body, std::size_t... kIndex>
Program::Body spread_inputs(Body body, std::index_sequence<kIndex...> /*indices*/) {
  constexpr std::size_t kCount = sizeof...(kIndex);
  if constexpr (std::is_invocable_v<Body&, typename TensorAt<kIndex>::type...>) {
    return [body = std::move(body)](std::span<const Tensor> inputs) mutable {
      check_input_count(inputs.size(), kCount);
      return results_of(body, inputs[kIndex]...);
    };
  } else {
    static_assert(kCount < 16, "a body takes up to 16 tensors, or one std::span<const Tensor>");
    return spread_inputs(std::move(body), std::make_index_sequence<kCount + 1>{});
  }
}

template <class Body>
Program::Body adapt_body(Body body) {
  if constexpr (requires { std::function{body}(std::span<const Tensor>{}); }) {
    return [body = std::move(body)](std::span<const Tensor> inputs) mutable {
      return results_of(body, inputs);
    };
  } else {
    return spread_inputs(std::move(body), std::index_sequence<>{});
  }
}

}  // namespace detail
}  // namespace reprise
