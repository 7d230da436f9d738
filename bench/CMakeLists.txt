find_package(CLI11 2 REQUIRED)

add_library(reprise_bench_task STATIC task.cpp)
target_link_libraries(reprise_bench_task PUBLIC reprise_models)
reprise_warnings(reprise_bench_task)

reprise_program(reprise-bench
  SOURCES main.cpp
  USES reprise_bench_task CLI11::CLI11 nlohmann_json::nlohmann_json)

reprise_program(reprise-parity SOURCES parity/main.cpp USES reprise_models CLI11::CLI11)

if(REPRISE_CUDA)
  reprise_program(timing-cost SOURCES timing_cost.cu USES Reprise::device CUDA::cudart CUDNN::cudnn)
  reprise_program(profiler-check SOURCES profiler_check.cpp USES reprise_bench_task fmt::fmt)
endif()

reprise_command_lines(main.cpp parity/main.cpp)
