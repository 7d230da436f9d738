// CPython cannot mask its handlers, and `signal.signal` runs the pending ones before it replaces
// any, so they cannot be swapped for the length of a callback either. Instead each handler is
// wrapped once, by `_signal.signal`, and unwrapped wherever Python code could see it.

#include "signals.h"

#include <pthread.h>

#include <algorithm>
#include <bitset>
#include <chrono>
#include <csignal>
#include <new>
#include <utility>

#include "interpreter.h"

namespace reprise::python {
namespace {

using Clock = std::chrono::steady_clock;

// A launcher that passes Ctrl-C on to its child makes it arrive twice, but sooner than this.
constexpr std::chrono::milliseconds kLeastTimeBetweenPresses(100);

// Only the main thread's ever has signals.
struct ThreadSignals {
  int open_calls = 0;
  std::bitset<NSIG> waiting;
  Clock::time_point waiting_since;
  bool is_scheduled = false;
  // These two last until the outermost call ends.
  bool was_interrupted = false;
  bool has_own_error_flag = false;  // A callback's time limit for itself, which is of no use later.
};

ThreadSignals& this_thread() {
  thread_local ThreadSignals signals;
  return signals;
}

nb::object signal_function(const char* name) {
  return nb::getattr(nb::module_::import_("_signal"), name);
}

// For the functions below, which C calls.
template <class Function>
PyObject* result_or_null(const Function& function) {
  try {
    return function().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  }
  return nullptr;
}

int status_of(void (*action)()) {
  const nb::object done = nb::steal(result_or_null([action] {
    action();
    return nb::borrow(Py_None);
  }));
  return done.is_valid() ? 0 : -1;
}

void run_waiting_handlers() {
  ThreadSignals& signals = this_thread();
  for (int number = 1; number < NSIG && signals.open_calls == 0; ++number) {
    if (!signals.waiting[number]) continue;
    signals.waiting[number] = false;
    const nb::object handler = invoke(signal_function("getsignal"), nb::make_tuple(number));
    if (!nb::isinstance<nb::callable>(handler)) continue;
    const nb::handle frame(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
    invoke(handler, nb::make_tuple(number, frame.is_valid() ? frame : nb::handle(Py_None)));
  }
}

// Raising the signal again would also write it to `signal.set_wakeup_fd` again, and asyncio would
// count it twice.
void schedule_waiting_handlers() noexcept {
  ThreadSignals& signals = this_thread();
  if (signals.open_calls > 0 || signals.waiting.none() || signals.is_scheduled) return;
  const auto run = [](void* /*argument*/) {
    this_thread().is_scheduled = false;
    const int status = status_of(run_waiting_handlers);
    schedule_waiting_handlers();  // Those after one that raised.
    return status;
  };
  signals.is_scheduled = Py_AddPendingCall(run, nullptr) == 0;
}

// What CPython calls in place of `handler`.
PyObject* on_signal(PyObject* handler, PyObject* arguments) {
  return result_or_null([&]() -> nb::object {
    ThreadSignals& signals = this_thread();
    const auto number_and_frame = nb::borrow<nb::tuple>(arguments);
    const int number = nb::cast<int>(number_and_frame[0]);
    if (signals.open_calls == 0 || (number == SIGALRM && signals.has_own_error_flag)) {
      signals.waiting[number] = false;
      return invoke(handler, number_and_frame);
    }
    const bool is_repeated = signals.waiting[number];
    signals.waiting[number] = true;
    if (number != SIGINT) return nb::none();
    if (!is_repeated) signals.waiting_since = Clock::now();
    if (Clock::now() - signals.waiting_since < kLeastTimeBetweenPresses) return nb::none();
    // Any other handler still waits, since it may want to save.
    signals.waiting[number] = !signal_function("default_int_handler").is(handler);
    signals.was_interrupted = true;
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw nb::python_error();
  });
}

// `function` as a Python callable that holds `self`, where the garbage collector sees it.
template <PyCFunction function>
nb::object bound(const char* name, nb::handle self) {
  static PyMethodDef definition{name, function, METH_VARARGS, nullptr};
  nb::object callable = nb::steal(PyCFunction_NewEx(&definition, self.ptr(), nullptr));
  if (!callable.is_valid()) throw nb::python_error();
  return callable;
}

nb::object unwrapped(const nb::object& handler) {
  const bool is_wrapper =
      PyCFunction_Check(handler.ptr()) && PyCFunction_GetFunction(handler.ptr()) == on_signal;
  return is_wrapper ? nb::borrow(PyCFunction_GetSelf(handler.ptr())) : handler;
}

PyObject* get_handler(PyObject* original, PyObject* arguments) {
  return result_or_null(
      [&] { return unwrapped(invoke(original, nb::borrow<nb::tuple>(arguments))); });
}

PyObject* set_handler(PyObject* original, PyObject* arguments) {
  return result_or_null([&] {
    const auto given = nb::borrow<nb::tuple>(arguments);
    if (given.size() != 2 || !nb::isinstance<nb::callable>(given[1])) {
      return unwrapped(invoke(original, given));
    }
    const nb::object wrapper = bound<on_signal>("handler", given[1]);
    const nb::object earlier = invoke(original, nb::make_tuple(given[0], wrapper));
    ThreadSignals& signals = this_thread();
    if (signals.open_calls > 0 && nb::cast<int>(given[0]) == SIGALRM) {
      signals.has_own_error_flag = true;
    }
    return unwrapped(earlier);
  });
}

// Only the main thread may set handlers. If one that is pending raises here, this can run again.
void wrap_handlers() {
  static bool has_replaced_functions = false;
  const nb::object module = nb::module_::import_("_signal");
  if (!std::exchange(has_replaced_functions, true)) {
    module.attr("getsignal") = bound<get_handler>("getsignal", signal_function("getsignal"));
    module.attr("signal") = bound<set_handler>("signal", signal_function("signal"));
  }
  for (int number = 1; number < NSIG; ++number) {
    const nb::object handler = module.attr("getsignal")(number);
    if (!nb::isinstance<nb::callable>(handler)) continue;
    // What `siginterrupt`, `faulthandler` or the host has set up in C since then stays.
    struct sigaction native{};
    sigaction(number, nullptr, &native);
    module.attr("signal")(number, handler);
    sigaction(number, &native, nullptr);
  }
}

}  // namespace

void guard_signal_handlers() {
  static bool is_guarded = false;  // The GIL guards it.
  if (is_guarded) return;
  // A child that is forked in a callback, as a pool's worker may be, never returns from it.
  if (pthread_atfork(nullptr, nullptr, [] { this_thread() = {}; }) != 0) throw std::bad_alloc();
  const auto wrap = [](void* /*argument*/) {
    const int status = status_of(wrap_handlers);
    is_guarded = status == 0;
    return status;
  };
  // A pending call runs on the main thread: at once if this is it, or else before its next
  // bytecode.
  is_guarded = Py_AddPendingCall(wrap, nullptr) == 0;
  if (Py_MakePendingCalls() != 0) throw nb::python_error();
}

DeferredSignals::DeferredSignals() noexcept : outer_calls_(this_thread().open_calls++) {}

DeferredSignals::~DeferredSignals() {
  ThreadSignals& signals = this_thread();
  signals.open_calls = outer_calls_;
  if (outer_calls_ > 0) return;
  signals.was_interrupted = false;
  signals.has_own_error_flag = false;
  schedule_waiting_handlers();
}

void answer_signals() {
  struct OutsideThisCall {
    OutsideThisCall() { this_thread().open_calls = std::max(open_calls - 1, 0); }
    ~OutsideThisCall() { this_thread().open_calls = open_calls; }
    OutsideThisCall(const OutsideThisCall&) = delete;
    OutsideThisCall& operator=(const OutsideThisCall&) = delete;

    int open_calls = this_thread().open_calls;
  };
  const OutsideThisCall outside;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  run_waiting_handlers();
}

bool defer_again(const nb::python_error& error) {
  ThreadSignals& signals = this_thread();
  if (!signals.was_interrupted || !error.matches(PyExc_KeyboardInterrupt)) return false;
  signals.was_interrupted = false;
  signals.waiting[SIGINT] = true;
  return true;
}

}  // namespace reprise::python
