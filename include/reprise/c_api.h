#ifndef REPRISE_C_API_H
#define REPRISE_C_API_H

// The device layer in C99, from `Reprise::c`, which is libreprise-c.so.1. Its ABI is stable: later
// releases only add functions, constants, and fields at the ends of structs.
//
// A function that returns a `RepriseStatus` sets its results only if that is `REPRISE_OK`. A
// pointer may be null only where its comment says so, or for an array of no elements. Any thread
// may use a handle. Handles keep alive what they need, so they may be released in any order.
// Releasing null does nothing, and any use of a released handle is an error with a message.
//
// A struct that the caller fills starts with `struct_size`, which is its `sizeof`. Any other field
// that is zero has its default, and a null pointer to options stands for all defaults.

// NOLINTBEGIN(modernize-*, readability-identifier-naming): it is C.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// It grows by one with each release that adds to this header.
#define REPRISE_C_API_VERSION 1

/// The `REPRISE_C_API_VERSION` of the library, which has all of that version and the earlier ones.
uint32_t reprise_c_api_version(void);

// Errors. `reprise/error.h` says more of each. Later releases may return further codes.

typedef int32_t RepriseStatus;
enum {
  REPRISE_OK = 0,
  REPRISE_ERROR_INVALID_ARGUMENT = 1,
  REPRISE_ERROR_INVALID_STATE = 2,
  REPRISE_ERROR_DEVICE_UNAVAILABLE = 3,
  REPRISE_ERROR_OUT_OF_MEMORY = 4,
  REPRISE_ERROR_BACKEND = 5,
  REPRISE_ERROR_DEVICE_LOST = 6,
  REPRISE_ERROR_CHECK_FAILED = 7,
  /// A closure's function or a program's body returned an error.
  REPRISE_ERROR_CALLBACK = 8,
  REPRISE_ERROR_FILE = 9,
  REPRISE_ERROR_INTERNAL = 10
};

/// The message of this thread's latest error, which its next error overwrites. It is never null.
const char* reprise_last_error(void);

/// For a callback, as `return reprise_fail("why")`: sets this thread's message to a copy of
/// `message`, and returns `REPRISE_ERROR_CALLBACK`.
RepriseStatus reprise_fail(const char* message);

/// Frees text from `reprise_program_plan` or `reprise_profile_render`.
void reprise_text_release(char* text);

// Devices. A stream is a `cudaStream_t`, so on a GPU null is the legacy default stream. On the CPU
// every stream is null.

typedef struct RepriseDevice RepriseDevice;

/// As DLPack numbers them.
typedef int32_t RepriseDeviceKind;
enum { REPRISE_CPU = 1, REPRISE_CUDA_GPU = 2 };

typedef struct RepriseDeviceOptions {
  size_t struct_size;
  /// The most device memory that the pool may hold. By default there is no limit.
  size_t pool_limit_bytes;
  /// The host's stream, which must outlive all that the device made. It needs `lends_stream`.
  void* compute_stream;
  /// Unless it is zero, all compute work runs on `compute_stream`.
  int32_t lends_stream;
  /// The streams that a plan may spread its nodes over, from 1 to 32. By default 4.
  int32_t streams;
} RepriseDeviceOptions;

/// Opens "cpu", "cuda", "cuda:N" or "auto". Each call makes an independent device.
RepriseStatus reprise_device_open(const char* name, const RepriseDeviceOptions* options,
                                  RepriseDevice** device);
RepriseStatus reprise_device_release(RepriseDevice* device);

/// The hardware. Either result may be null.
RepriseStatus reprise_device_id(const RepriseDevice* device, RepriseDeviceKind* kind,
                                int32_t* index);

/// The compute stream, where closures and programs run.
RepriseStatus reprise_device_stream(const RepriseDevice* device, void** stream);

/// Blocks the host until the streams of this device are idle.
RepriseStatus reprise_device_wait(const RepriseDevice* device);

// Tensors. Strides count elements, and none is negative.

typedef struct RepriseTensor RepriseTensor;

typedef int32_t RepriseDType;
enum {
  REPRISE_FLOAT32 = 0,
  REPRISE_BFLOAT16 = 1,
  REPRISE_FLOAT16 = 2,
  REPRISE_INT32 = 3,
  REPRISE_INT64 = 4,
  REPRISE_UINT8 = 5,
  REPRISE_BOOL = 6
};

/// A dense tensor of unspecified values. In a program's body, it is a buffer of the plan.
RepriseStatus reprise_tensor_empty(const RepriseDevice* device, RepriseDType dtype, size_t rank,
                                   const int64_t* shape, RepriseTensor** tensor);

/// A dense tensor of zeros. In a program's body, each replay clears it again.
RepriseStatus reprise_tensor_zeros(const RepriseDevice* device, RepriseDType dtype, size_t rank,
                                   const int64_t* shape, RepriseTensor** tensor);

/// The same memory in another layout, from `offset_bytes` past the first element of `tensor`. With
/// null `strides` it is dense.
RepriseStatus reprise_tensor_view(const RepriseTensor* tensor, RepriseDType dtype, size_t rank,
                                  const int64_t* shape, const int64_t* strides, size_t offset_bytes,
                                  RepriseTensor** view);
RepriseStatus reprise_tensor_release(RepriseTensor* tensor);

/// Any result may be null. The two arrays last as long as the handle.
RepriseStatus reprise_tensor_layout(const RepriseTensor* tensor, RepriseDType* dtype, size_t* rank,
                                    const int64_t** shape, const int64_t** strides);

/// Fills all of a dense tensor. `values` may be reused at once. It cannot be recorded.
RepriseStatus reprise_tensor_upload(const RepriseTensor* tensor, const void* values, size_t bytes);

/// Reads all of a dense tensor, and blocks the host. It cannot be recorded.
RepriseStatus reprise_tensor_download(const RepriseTensor* tensor, void* values, size_t bytes);

/// Of <dlpack/dlpack.h>, version 1, which only code that looks inside it needs.
struct DLManagedTensorVersioned;

/// A tensor over the memory of `foreign`, ordered after all that the stream `producer` holds now.
/// Unless this fails it owns `foreign`, whose deleter it calls, on any thread, once the last tensor
/// over the memory is gone and the work on it has run.
RepriseStatus reprise_tensor_from_dlpack(const RepriseDevice* device,
                                         struct DLManagedTensorVersioned* foreign, void* producer,
                                         RepriseTensor** tensor);

/// Shares the memory of `tensor` until the deleter of the result is called. The stream `consumer`
/// waits for the work so far, and must outlive the result.
RepriseStatus reprise_tensor_to_dlpack(const RepriseTensor* tensor, void* consumer,
                                       struct DLManagedTensorVersioned** shared);

// Closures. A callback returns `REPRISE_OK`, the status of a call that failed within it, or that of
// `reprise_fail`. It must not leave by `longjmp`.

/// What a closure's function is given. It and its addresses are valid during that call only.
typedef struct RepriseLaunch {
  size_t struct_size;
  /// The device address of the first element of each declared tensor, in the order declared.
  const void* const* reads;
  size_t read_count;
  void* const* writes;
  size_t write_count;
  /// Device memory for this call's work, aligned to 256 bytes.
  void* scratch;
  size_t scratch_bytes;
  /// The stream to enqueue on.
  void* stream;
} RepriseLaunch;

typedef int32_t ReprisePhase;
enum { REPRISE_PHASE_FORWARD = 0, REPRISE_PHASE_BACKWARD = 1, REPRISE_PHASE_UPDATE = 2 };

typedef struct RepriseClosure {
  size_t struct_size;
  /// For errors and reports. Slashes make scopes, as in "block2/up". It is copied.
  const char* name;
  RepriseStatus (*function)(void* user_data, const RepriseLaunch* launch);
  /// May be null. A recorded closure is kept, so this must not point to the body's locals.
  void* user_data;
  /// May be null. It is called once, on any thread, when `user_data` is no longer needed: also if
  /// `reprise_exec` fails, unless it refuses this struct's size or its later fields.
  void (*release)(void* user_data);
  /// What it touches, which alone decides its order in a plan. It may read its writes too.
  const RepriseTensor* const* reads;
  size_t read_count;
  const RepriseTensor* const* writes;
  size_t write_count;
  size_t scratch_bytes;
  /// The floating-point operations of one call, which give it a bound in a report.
  double flops;
  /// The GPU's rate for those: "float32" (also if null), "tf32", "bfloat16" or "float16".
  const char* arithmetic;
  /// May be null. With `line`, what errors and reports quote. It is not copied, so it must last as
  /// `__FILE__` does.
  const char* file;
  size_t line;
  /// The part of a training step that reports count it in.
  ReprisePhase phase;
  /// Unless it is zero, promises that the function only enqueues work on its stream, and the same
  /// work each time. On a GPU it is then called only to build replays, and on the CPU on any
  /// thread. Any other is called again at every step: alone, in program order and on the calling
  /// thread.
  int32_t capturable;
} RepriseClosure;

/// Runs the closure now or, in a program's body, makes it a node of the step.
RepriseStatus reprise_exec(const RepriseDevice* device, const RepriseClosure* closure);

// Programs.

typedef struct RepriseProgram RepriseProgram;
/// Where a body puts what its step returns. One thread at a time may use it.
typedef struct RepriseOutputs RepriseOutputs;

typedef struct RepriseBody {
  size_t struct_size;
  /// Issues the step's closures. It is called for each new set of input shapes, and now and then
  /// again to see whether it has changed. It is lent its arguments, for that call only.
  RepriseStatus (*function)(void* user_data, const RepriseTensor* const* inputs,
                            RepriseOutputs* outputs);
  /// As for `RepriseClosure`.
  void* user_data;
  void (*release)(void* user_data);
  size_t input_count;
  size_t output_count;
  /// How many sets of shapes keep their plan. By default 16, or more if dropped ones come back.
  size_t max_plans;
  /// Unless it is zero, the nodes run one after another, and no memory is spent on overlap.
  int32_t serial;
  /// Unless it is zero, promises that the body never changes. It is then called once for each plan.
  int32_t fixed;
} RepriseBody;

/// Makes `tensor` the next output of the step. The body still releases its own handle.
RepriseStatus reprise_outputs_add(RepriseOutputs* outputs, const RepriseTensor* tensor);

/// A program that records `body` at its first run with each new set of shapes, and then replays it.
RepriseStatus reprise_record(const RepriseDevice* device, const RepriseBody* body,
                             RepriseProgram** program);
RepriseStatus reprise_program_release(RepriseProgram* program);

/// Enqueues a step, and gives a new handle for each output. The counts must be those of the body.
/// Inputs are used by reference, and outputs are never overwritten while they are held.
RepriseStatus reprise_program_run(RepriseProgram* program, const RepriseTensor* const* inputs,
                                  size_t input_count, RepriseTensor** outputs, size_t output_count);

/// Likewise, but writes into `outputs`, which have the layouts of the body's.
RepriseStatus reprise_program_run_into(RepriseProgram* program, const RepriseTensor* const* inputs,
                                       size_t input_count, const RepriseTensor* const* outputs,
                                       size_t output_count);

/// Plans the step for inputs like these, and runs nothing. `arena_bytes` is the size of the block
/// that holds all temporaries, and `text` lists the nodes and buffers. Either may be null.
RepriseStatus reprise_program_plan(RepriseProgram* program, const RepriseTensor* const* inputs,
                                   size_t input_count, size_t* arena_bytes, char** text);

/// Says that something which the body or a capturable closure reads on the host may have changed.
/// The next run for each set of shapes calls the body to see.
RepriseStatus reprise_program_recheck(RepriseProgram* program);

// Profiles.

typedef struct RepriseProfiler RepriseProfiler;
typedef struct RepriseProfile RepriseProfile;

typedef struct RepriseProfilerOptions {
  size_t struct_size;
  /// Times one step in this many. By default each.
  size_t every;
  /// The first step of a plan that is timed, counted from 1. By default the fourth.
  size_t first_step;
} RepriseProfilerOptions;

/// Times every node of the program's steps until it is released. A program has one at a time.
RepriseStatus reprise_profiler_attach(const RepriseProgram* program,
                                      const RepriseProfilerOptions* options,
                                      RepriseProfiler** profiler);
RepriseStatus reprise_profiler_release(RepriseProfiler* profiler);

/// Takes effect at the next step. While off, steps run exactly as without a profiler.
RepriseStatus reprise_profiler_set_enabled(RepriseProfiler* profiler, int32_t enabled);

/// The profile of the steps so far. It is `REPRISE_ERROR_INVALID_STATE` if none has been timed.
RepriseStatus reprise_profiler_report(const RepriseProfiler* profiler, RepriseProfile** profile);
RepriseStatus reprise_profile_release(RepriseProfile* profile);

typedef int32_t RepriseFormat;
enum {
  REPRISE_FORMAT_TABLE = 0,
  REPRISE_FORMAT_CSV = 1,
  REPRISE_FORMAT_JSON = 2,
  REPRISE_FORMAT_HTML = 3,
  REPRISE_FORMAT_TRACE = 4,
  REPRISE_FORMAT_DOT = 5
};

typedef int32_t RepriseGroupBy;
enum { REPRISE_BY_NODE = 0, REPRISE_BY_OP = 1, REPRISE_BY_SCOPE = 2, REPRISE_BY_PHASE = 3 };

typedef struct RepriseReportOptions {
  size_t struct_size;
  /// For a table, CSV and JSON: only this many rows, those with the largest savings.
  size_t top;
  RepriseFormat format;
  /// For a table, CSV and JSON: what each row stands for.
  RepriseGroupBy by;
} RepriseReportOptions;

RepriseStatus reprise_profile_render(const RepriseProfile* profile,
                                     const RepriseReportOptions* options, char** text);

/// Writes the file that the `reprise` command reads. A failure leaves an existing file as it was.
RepriseStatus reprise_profile_save(const RepriseProfile* profile, const char* path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*, readability-identifier-naming)

#endif
