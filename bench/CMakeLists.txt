find_package(CLI11 2 REQUIRED)

reprise_program(reprise-bench
  SOURCES main.cpp task.cpp
  USES reprise_models CLI11::CLI11 nlohmann_json::nlohmann_json)

reprise_program(reprise-parity SOURCES parity/main.cpp USES reprise_models CLI11::CLI11)

if(REPRISE_CUDA)
  reprise_program(timing-cost SOURCES timing_cost.cu USES Reprise::device CUDA::cudart CUDNN::cudnn)
endif()
