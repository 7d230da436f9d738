// A host in C99 with one kernel of its own. It records a step, replays it, checks the result
// against the kernel alone, and prints the profile.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reprise/c_api.h"

enum { CELLS = 1 << 14, STEPS = 20 };

// The mean of each cell of `a` and of the cell of `b` that lies `shift` further round a ring.
static void blend(float* out, const float* a, const float* b, size_t shift) {
  for (size_t i = 0; i < CELLS; ++i) out[i] = (a[i] + b[(i + shift) % CELLS]) / 2;
}

static RepriseStatus launch_blend(void* shift, const RepriseLaunch* launch) {
  blend(launch->writes[0], launch->reads[0], launch->reads[1], *(size_t*)shift);
  return REPRISE_OK;
}

static RepriseStatus issue_blend(const RepriseDevice* device, const char* name,
                                 const RepriseTensor* out, const RepriseTensor* a,
                                 const RepriseTensor* b, size_t shift) {
  // A recorded closure outlives this call, and so must its arguments.
  size_t* const argument = malloc(sizeof *argument);
  if (argument == NULL) return reprise_fail("no memory for the kernel's arguments");
  *argument = shift;
  const RepriseTensor* const reads[] = {a, b};
  const RepriseClosure closure = {.struct_size = sizeof closure,
                                  .name = name,
                                  .function = launch_blend,
                                  .user_data = argument,
                                  .release = free,
                                  .reads = reads,
                                  .read_count = 2,
                                  .writes = &out,
                                  .write_count = 1,
                                  .flops = 2.0 * CELLS,
                                  .capturable = 1};
  return reprise_exec(device, &closure);
}

// One round of diffusion, in place. `left` and `right` are buffers of the plan, and overlap.
static RepriseStatus diffuse(void* device, const RepriseTensor* const* inputs,
                             RepriseOutputs* outputs) {
  const int64_t shape[] = {CELLS};
  const RepriseTensor* const field = inputs[0];
  RepriseTensor* left = NULL;
  RepriseTensor* right = NULL;
  (void)outputs;
  RepriseStatus status = reprise_tensor_empty(device, REPRISE_FLOAT32, 1, shape, &left);
  if (!status) status = reprise_tensor_empty(device, REPRISE_FLOAT32, 1, shape, &right);
  if (!status) status = issue_blend(device, "left", left, field, field, CELLS - 1);
  if (!status) status = issue_blend(device, "right", right, field, field, 1);
  if (!status) status = issue_blend(device, "merge", field, left, right, 0);
  reprise_tensor_release(left);
  reprise_tensor_release(right);
  return status;
}

static void diffuse_alone(float* field) {
  static float left[CELLS];
  static float right[CELLS];
  blend(left, field, field, CELLS - 1);
  blend(right, field, field, 1);
  blend(field, left, right, 0);
}

static void check(RepriseStatus status) {
  if (status == REPRISE_OK) return;
  fprintf(stderr, "%s\n", reprise_last_error());
  exit(EXIT_FAILURE);
}

static void print_profile(const RepriseProfiler* profiler) {
  RepriseProfile* profile = NULL;
  char* table = NULL;
  check(reprise_profiler_report(profiler, &profile));
  check(reprise_profile_render(profile, NULL, &table));
  puts(table);
  reprise_text_release(table);
  check(reprise_profile_release(profile));
}

int main(void) {
  static float expected[CELLS];
  static float found[CELLS];
  for (size_t i = 0; i < CELLS; ++i) expected[i] = (float)(i * i % 101);

  const int64_t shape[] = {CELLS};
  RepriseDevice* device = NULL;
  RepriseTensor* field = NULL;
  check(reprise_device_open("cpu", NULL, &device));
  check(reprise_tensor_empty(device, REPRISE_FLOAT32, 1, shape, &field));
  check(reprise_tensor_upload(field, expected, sizeof expected));

  const RepriseBody body = {
      .struct_size = sizeof body, .function = diffuse, .user_data = device, .input_count = 1};
  const RepriseTensor* const inputs[] = {field};
  RepriseProgram* step = NULL;
  RepriseProfiler* profiler = NULL;
  check(reprise_record(device, &body, &step));
  check(reprise_profiler_attach(step, NULL, &profiler));
  for (int i = 0; i < STEPS; ++i) check(reprise_program_run(step, inputs, 1, NULL, 0));

  check(reprise_tensor_download(field, found, sizeof found));
  print_profile(profiler);
  check(reprise_profiler_release(profiler));
  check(reprise_program_release(step));
  check(reprise_tensor_release(field));
  check(reprise_device_release(device));

  for (int i = 0; i < STEPS; ++i) diffuse_alone(expected);
  const int same = memcmp(found, expected, sizeof found) == 0;
  printf("The replay and the kernel alone %s.\n", same ? "agree" : "DIFFER");
  return same ? EXIT_SUCCESS : EXIT_FAILURE;
}
