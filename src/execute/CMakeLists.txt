reprise_layer(execute
  SOURCES bound_step.cpp carried_casts.cpp executor.cpp io_slots.cpp plan_cache.cpp program.cpp
          program_state.cpp replays.cpp sampler.cpp stage_state.cpp staged_step.cpp
          step_validity.cpp
  USES reprise_compile reprise_timing)
