reprise_test(fuzz
  SOURCES cache.cpp idx.cpp json_text.cpp profile.cpp readers_test.cpp safetensors.cpp target.cpp
          ../runtime/counted_new.cpp
  USES reprise_io reprise_report reprise_page)

# Only a fuzzer can link this file, but every build compiles it and clang-tidy reads it.
add_library(reprise_fuzz_entry OBJECT entry.cpp)
target_include_directories(reprise_fuzz_entry PRIVATE "${PROJECT_SOURCE_DIR}"
                                                      "${PROJECT_SOURCE_DIR}/include")
target_compile_definitions(reprise_fuzz_entry PRIVATE REPRISE_FUZZ_TARGET=idx_target)
reprise_warnings(reprise_fuzz_entry)

# reprise_fuzzer(NAME SOURCES ... USES ...) makes bin/fuzz-NAME, which scripts/fuzz builds with clang.
# It takes its reader's sources and not their layer, which would bring the whole runtime along.
function(reprise_fuzzer name)
  reprise_program(fuzz-${name} SOURCES entry.cpp ${name}.cpp target.cpp USES reprise_base ${ARGN})
  target_compile_definitions(fuzz-${name} PRIVATE REPRISE_FUZZ_TARGET=${name}_target)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  # clang-tidy would read a file once for each command that compiles it.
  set_target_properties(fuzz-${name} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
endfunction()

reprise_fuzzer(idx SOURCES ../../src/io/idx.cpp ../../src/io/input_file.cpp USES ZLIB::ZLIB)
reprise_fuzzer(safetensors SOURCES json_text.cpp ../../src/io/safetensors.cpp
               USES nlohmann_json::nlohmann_json)
reprise_fuzzer(profile SOURCES json_text.cpp USES reprise_report reprise_page)
reprise_fuzzer(cache SOURCES ../../ops/codegen/disk_cache.cpp USES ZLIB::ZLIB)
