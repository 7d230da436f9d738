if(NOT REPRISE_PROGRAMS)
  return()
endif()

reprise_test(programs
  SOURCES batches_test.cpp data_folder.cpp process.cpp programs_test.cpp
  USES fashion_data nlohmann_json::nlohmann_json ZLIB::ZLIB)
add_dependencies(test-programs reprise-bench train-fashion train-gpt)

# Each of these checks its own result.
add_test(NAME train-mlp COMMAND train-mlp)
add_test(NAME embed-framework COMMAND embed-framework)
add_test(NAME custom-op COMMAND custom-op)
