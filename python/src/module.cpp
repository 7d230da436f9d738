// The module `reprise._core`: its errors, enumerations and scopes, and the list of its other parts.

#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "bindings.h"
#include "reprise/autocast.h"
#include "reprise/error.h"
#include "reprise/gradients.h"
#include "reprise/random.h"

namespace reprise::python {
namespace {

template <class... Details>
void raise(const char* name, const Error& error, Details... details) {
  // A message may quote a path that is not UTF-8.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "backslashreplace"));
  const nb::object type = nb::module_::import_("reprise._errors").attr(name);
  PyErr_SetObject(type.ptr(), invoke(type, nb::make_tuple(message, details...)).ptr());
}

// What this throws goes on to nanobind's own translator.
void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const InvalidArgument& error) {
    raise("InvalidArgument", error);
  } catch (const InvalidState& error) {
    raise("InvalidState", error);
  } catch (const DeviceUnavailable& error) {
    raise("DeviceUnavailable", error);
  } catch (const OutOfMemory& error) {
    raise("OutOfMemory", error, error.requested_bytes(), error.free_bytes());
  } catch (const DeviceLost& error) {
    raise("DeviceLost", error);
  } catch (const BackendError& error) {
    raise("BackendError", error);
  } catch (const IndexOutOfRange& error) {
    raise("IndexOutOfRange", error);
  } catch (const CheckFailed& error) {
    raise("CheckFailed", error);
  } catch (const CommunicationError& error) {
    raise("CommunicationError", error);
  } catch (const FileError& error) {
    raise("FileError", error);
  } catch (const InternalError& error) {
    raise("InternalError", error);
  } catch (const std::nested_exception& closure_error) {
    translate(closure_error.nested_ptr(), nullptr);
  } catch (const Error& error) {
    raise("Error", error);
  } catch (nb::python_error& error) {
    error.restore();
  }
}

// The `with` blocks of one kind that this thread is in. They are not kept in the Python object, so
// that one object can be entered again, and by several threads.
template <class Guard>
class OpenBlocks {
 public:
  template <class Argument>
  static void enter(const void* object, const Argument& argument) {
    innermost() = new Block{.guard = Guard(argument), .object = object, .outer = innermost()};
  }

  // Ends the innermost, and returns whether it was `object` that entered it.
  static bool exit(const void* object) {
    const std::unique_ptr<Block> block(innermost());
    if (!block) throw InvalidState("this thread left a `with` block that it had not entered");
    innermost() = block->outer;
    return block->object == object;
  }

 private:
  struct Block {
    Guard guard;
    const void* object;
    Block* outer;
  };

  // Not an owner: at the end of the thread, the state that a guard restores may have gone.
  static Block*& innermost() {
    thread_local Block* block = nullptr;
    return block;
  }
};

struct ScopeBlock {
  std::string name;
  std::optional<Phase> phase;
  std::optional<SourceLine> source;
};

class OpenScope {
 public:
  explicit OpenScope(const ScopeBlock& block)
      : scope_(block.phase ? Scope(block.name, *block.phase) : Scope(block.name)) {
    if (block.source) source_override() = block.source;
  }
  ~OpenScope() { source_override() = outer_source_; }
  OpenScope(const OpenScope&) = delete;
  OpenScope& operator=(const OpenScope&) = delete;

 private:
  Scope scope_;
  std::optional<SourceLine> outer_source_ = source_override();
};

struct AutocastBlock {
  DType dtype;
};

struct RecomputationBlock {};

struct OpenRecomputation {
  explicit OpenRecomputation(const RecomputationBlock& /*block*/) {}

  Recomputation recomputation;
};

struct NoGradientsBlock {};

struct OpenNoGradients {
  explicit OpenNoGradients(const NoGradientsBlock& /*block*/) {}

  NoGradients no_gradients;
};

void bind_no_gradients(nb::module_& module) {
  nb::class_<NoGradientsBlock>(module, "NoGradients",
                               "This thread's ops inside a `with` block keep no history.")
      .def(nb::init<>())
      .def("__enter__",
           [](const NoGradientsBlock& self) { OpenBlocks<OpenNoGradients>::enter(&self, self); })
      .def(
          "__exit__",
          [](const NoGradientsBlock& self, const nb::args&) {
            if (OpenBlocks<OpenNoGradients>::exit(&self)) return;
            throw InvalidState(
                "a NoGradients block ended while a later one was open: the setting belongs to the "
                "thread, so do not `yield` or `await` inside the block");
          },
          nb::sig("def __exit__(self, *exception: object) -> None"));
}

struct KeyBlock {
  Tensor key;
  std::uint64_t first = 0;
};

struct OpenKey {
  explicit OpenKey(const KeyBlock& block) : draws(block.key, block.first) {}

  KeyedDraws draws;
};

void bind_keyed_draws(nb::module_& module) {
  nb::class_<KeyBlock>(module, "KeyedDraws",
                       R"(Inside a `with` block, this thread's random draws follow from a key.

The device's own sequence stays as it is. The same key and number give the same bits.)")
      .def(nb::init<Tensor, std::uint64_t>(), "key"_a, "first"_a = 0,
           "`key` is two int64 of any values. The block's draws are numbered from `first`.")
      .def("__enter__", [](const KeyBlock& self) { OpenBlocks<OpenKey>::enter(&self, self); })
      .def(
          "__exit__",
          [](const KeyBlock& self, const nb::args&) {
            if (OpenBlocks<OpenKey>::exit(&self)) return;
            throw InvalidState(
                "a KeyedDraws block ended while a later one was open, so some draws had the wrong "
                "key: the key belongs to the thread, so do not `yield` or `await` inside the "
                "block");
          },
          nb::sig("def __exit__(self, *exception: object) -> None"));
}

void bind_scopes(nb::module_& module) {
  const nb::sig exit("def __exit__(self, *exception: object) -> None");
  nb::class_<ScopeBlock>(
      module, "Scope", "Names the ops that this thread issues inside a `with` block. Scopes nest.")
      .def(
          "__init__",
          [](ScopeBlock* self, std::string name, std::optional<Phase> phase,
             const std::optional<std::pair<std::string, std::uint32_t>>& source) {
            new (self) ScopeBlock{.name = std::move(name), .phase = phase};
            if (source) self->source = source_line(source->first, source->second);
          },
          "name"_a, "phase"_a = nb::none(), nb::kw_only(), "source"_a = nb::none(),
          "`source` is a file and a line that the ops report in place of their own.")
      .def("__enter__", [](const ScopeBlock& self) { OpenBlocks<OpenScope>::enter(&self, self); })
      .def(
          "__exit__",
          [](const ScopeBlock& self, const nb::args&) { OpenBlocks<OpenScope>::exit(&self); },
          exit);

  nb::class_<RecomputationBlock>(
      module, "Recomputation",
      "The ops inside a `with` block take no result from earlier ones of the step outside it.")
      .def(nb::init<>())
      .def(
          "__enter__",
          [](const RecomputationBlock& self) { OpenBlocks<OpenRecomputation>::enter(&self, self); })
      .def(
          "__exit__",
          [](const RecomputationBlock& self, const nb::args&) {
            OpenBlocks<OpenRecomputation>::exit(&self);
          },
          exit);

  nb::class_<AutocastBlock>(
      module, "Autocast",
      "Mixed precision, by PyTorch's policy, for this thread's ops inside a `with` block.")
      .def(nb::init<DType>(), "dtype"_a,
           "`dtype` is bfloat16 or float16. Float32 switches an outer policy off.")
      .def("__enter__",
           [](const AutocastBlock& self) { OpenBlocks<Autocast>::enter(&self, self.dtype); })
      .def(
          "__exit__",
          [](const AutocastBlock& self, const nb::args&) {
            if (OpenBlocks<Autocast>::exit(&self)) return;
            throw InvalidState(
                "an Autocast block ended while a later one was open, so some ops had the wrong "
                "precision: the policy belongs to the thread, so do not `yield` or `await` inside "
                "the block");
          },
          exit);
}

void bind_enumerations(nb::module_& module) {
  nb::enum_<DType>(module, "DType", "The type of a tensor's elements.")
      .value("float32", DType::float32)
      .value("bfloat16", DType::bfloat16)
      .value("float16", DType::float16)
      .value("int32", DType::int32)
      .value("int64", DType::int64)
      .value("uint8", DType::uint8)
      .value("boolean", DType::boolean);
  nb::enum_<Phase>(module, "Phase", "The part of a training step that a node belongs to.")
      .value("forward", Phase::forward)
      .value("backward", Phase::backward)
      .value("update", Phase::update);
}

void bind_module(nb::module_& module) {
  // Daemon threads and other libraries' caches keep objects past the end, through no fault of ours.
  nb::set_leak_warnings(nb::cast<bool>(nb::module_::import_("sys").attr("flags").attr("dev_mode")));
  guard_exit();
  nb::register_exception_translator(translate);
  module.attr("__version__") = REPRISE_VERSION;

  bind_enumerations(module);
  bind_scopes(module);
  bind_no_gradients(module);
  nb::class_<Tensor> tensor = bind_tensor(module);
  nb::class_<Device> device = bind_device(module);
  bind_dlpack(module, tensor);
  bind_keyed_draws(module);
  bind_ops(module, tensor);
  bind_program(module, device);
  bind_stages(module);
  bind_profile(module);
  bind_collectives(module);
  bind_input_queue(module);
  bind_training(module);
}

}  // namespace
}  // namespace reprise::python

NB_MODULE(_core, module) {
  reprise::python::bind_module(module);
}
