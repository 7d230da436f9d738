#include "backends/cpu/replayer.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "backends/forks.h"

namespace reprise::cpu {
namespace {

// Threads that each run their share of a job while the caller runs share 0.
class Crew {
 public:
  // `job` must not throw.
  void run(std::size_t shares, const std::function<void(std::size_t)>& job) {
    std::unique_lock lock(mutex_);
    while (threads_.size() + 1 < shares) {
      threads_.emplace_back([this, share = threads_.size() + 1, seen = round_](
                                const std::stop_token& stop) { serve(stop, share, seen); });
    }
    job_ = &job;
    busy_ = threads_.size();
    ++round_;
    lock.unlock();
    changed_.notify_all();
    job(0);
    lock.lock();
    changed_.wait(lock, [this] { return busy_ == 0; });
  }

 private:
  void serve(const std::stop_token& stop, std::size_t share, std::uint64_t seen) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return round_ != seen; })) {
      seen = round_;
      lock.unlock();
      (*job_)(share);
      lock.lock();
      --busy_;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  const std::function<void(std::size_t)>* job_ = nullptr;
  std::uint64_t round_ = 0;
  std::size_t busy_ = 0;
  std::vector<std::jthread> threads_;  // Last, so that they are joined first.
};

void run_task(const backend::Task& task, backend::Stream& stream) {
  if (task.begin != nullptr) task.begin->record(stream);
  task.enqueue(stream);
  if (task.end != nullptr) task.end->record(stream);
}

class TaskList final : public backend::Replay {
 public:
  TaskList(std::vector<backend::Task> tasks, backend::Event* start, Crew& crew)
      : tasks_(std::move(tasks)), start_(start), crew_(crew) {
    for (const backend::Task& task : tasks_) shares_ = std::max(shares_, share_of(task) + 1);
  }

  // In a fork, one change of threads then serves all the tasks.
  void launch(backend::Stream& stream) override {
    with_live_team([&] { run(stream); });
  }

 private:
  void run(backend::Stream& stream) {
    if (start_ != nullptr) start_->record(stream);
    if (shares_ == 1) {
      for (const backend::Task& task : tasks_) run_task(task, stream);
      return;
    }
    done_.assign(tasks_.size(), false);
    crew_.run(shares_, [this, &stream](std::size_t share) { run_share(share, stream); });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  static std::size_t share_of(const backend::Task& task) {
    return task.fills_cores ? 0 : task.lane;
  }

  // Each thread goes in program order and waits only for earlier tasks, so none waits for ever.
  void run_share(std::size_t share, backend::Stream& stream) noexcept {
    try {
      for (std::size_t index = 0; index < tasks_.size(); ++index) {
        if (share_of(tasks_[index]) != share) continue;
        if (!await_turn(tasks_[index])) return;
        run_task(tasks_[index], stream);
        const std::scoped_lock lock(mutex_);
        done_[index] = true;
        progress_.notify_all();
      }
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      progress_.notify_all();
    }
  }

  // False if another task has failed.
  bool await_turn(const backend::Task& task) {
    const auto is_done = [this](std::uint32_t index) -> bool { return done_[index]; };
    std::unique_lock lock(mutex_);
    progress_.wait(lock,
                   [&] { return failure_ || std::ranges::all_of(task.predecessors, is_done); });
    return !failure_;
  }

  std::vector<backend::Task> tasks_;
  backend::Event* start_;
  Crew& crew_;
  std::size_t shares_ = 1;
  std::mutex mutex_;
  std::condition_variable progress_;
  std::vector<bool> done_;
  std::exception_ptr failure_;
};

class ThreadReplayer final : public backend::Replayer {
 public:
  [[nodiscard]] std::unique_ptr<backend::Replay> build(std::vector<backend::Task> tasks,
                                                       backend::Event* start) override {
    return std::make_unique<TaskList>(std::move(tasks), start, crew_);
  }

  // A reading runs from the task's own beginning, so it holds no launch.
  [[nodiscard]] Microseconds launch_gap() override { return Microseconds::zero(); }

 private:
  Crew crew_;
};

}  // namespace

std::unique_ptr<backend::Replayer> make_replayer() {
  return std::make_unique<ThreadReplayer>();
}

}  // namespace reprise::cpu
