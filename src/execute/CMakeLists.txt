reprise_layer(execute
  SOURCES bound_step.cpp executor.cpp plan_cache.cpp io_slots.cpp program.cpp program_state.cpp
          sampler.cpp step_validity.cpp
  USES reprise_compile reprise_timing)
