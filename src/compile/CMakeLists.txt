reprise_layer(compile
  SOURCES passes.cpp planning.cpp prepared_step.cpp rewriting.cpp
  USES reprise_record)
