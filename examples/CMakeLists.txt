find_package(CLI11 2 REQUIRED)

reprise_program(train-mlp SOURCES train_mlp.cpp USES Reprise::reprise)

add_library(fashion_data STATIC train_fashion/batches.cpp train_fashion/dataset.cpp)
target_link_libraries(fashion_data PUBLIC reprise_models fmt::fmt)
reprise_warnings(fashion_data)
reprise_program(train-fashion
  SOURCES train_fashion/arguments.cpp train_fashion/main.cpp train_fashion/progress.cpp
  USES fashion_data CLI11::CLI11)
reprise_program(input-cost SOURCES train_fashion/input_cost.cpp USES fashion_data)
set_source_files_properties(train_fashion/dataset.cpp PROPERTIES COMPILE_DEFINITIONS
  "FETCHED_DATA_FOLDER=\"${PROJECT_SOURCE_DIR}/.deps/data/fashion-mnist\"")

reprise_program(train-gpt
  SOURCES train_gpt/arguments.cpp train_gpt/main.cpp train_gpt/text.cpp
  USES reprise_models CLI11::CLI11 fmt::fmt)

reprise_program(embed-framework
  SOURCES embed_framework/bridge.cpp embed_framework/main.cpp embed_framework/platform.cpp
  USES Reprise::device
  CUDA_SOURCES embed_framework/platform.cu
  CUDA_USES CUDA::cudart CUDNN::cudnn)

reprise_program(custom-op
  SOURCES custom_op/main.cpp custom_op/snake.cpp
  USES Reprise::reprise
  CUDA_SOURCES custom_op/snake.cu
  CUDA_USES CUDA::cudart)

reprise_command_lines(train_fashion/arguments.cpp train_gpt/arguments.cpp)
