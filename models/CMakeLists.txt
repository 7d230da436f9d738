add_library(reprise_models STATIC gpt.cpp llama.cpp lstm.cpp mlp.cpp resnet.cpp unet.cpp
                                  workloads.cpp)
target_include_directories(reprise_models PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(reprise_models PUBLIC Reprise::reprise)
reprise_warnings(reprise_models)
