reprise_layer(compile
  SOURCES dump.cpp kernels.cpp passes.cpp pipeline.cpp planning.cpp prepared_step.cpp rewriting.cpp
  USES reprise_record)
