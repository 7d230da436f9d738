# The project's kinds of target.

# The warnings and the language level of every target in this project.
function(reprise_warnings target)
  # Designated initializers leave members to their defaults on purpose.
  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
  list(JOIN warnings "," host_warnings)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${warnings};-Wpedantic;-Wconversion;-Wno-sign-conversion>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${host_warnings};--expt-relaxed-constexpr>")
  if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>")
  endif()
  target_compile_definitions(${target} PRIVATE REPRISE_CUDA=$<BOOL:${REPRISE_CUDA}>)
  set_target_properties(${target} PROPERTIES REPRISE_OWN ON CUDA_STANDARD 20
                        COMPILE_WARNING_AS_ERROR ${REPRISE_WERROR})
endfunction()

# What all code of the libraries is compiled with.
function(reprise_library_flags target)
  reprise_warnings(${target})
  target_link_libraries(${target} PUBLIC fmt::fmt OpenMP::OpenMP_CXX)
  # A fused multiply-add here and not there would make results depend on how code is inlined.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>")
  set_target_properties(${target} PROPERTIES CUDA_VISIBILITY_PRESET hidden
                        VISIBILITY_INLINES_HIDDEN ON)
  # Clang does not carry the visibility of a namespace block over to a function's definition.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  endif()
endfunction()

# Makes `target`, which precompiles `header` for others that have the same flags.
function(reprise_precompiled target header)
  file(CONFIGURE OUTPUT ${target}.cpp CONTENT "")
  add_library(${target} OBJECT EXCLUDE_FROM_ALL "${CMAKE_CURRENT_BINARY_DIR}/${target}.cpp")
  target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${header}>")
endfunction()

function(reprise_use_precompiled target owner)
  if(REPRISE_PRECOMPILE)
    target_precompile_headers(${target} REUSE_FROM ${owner})
  endif()
endfunction()

if(REPRISE_PRECOMPILE)
  reprise_precompiled(reprise_headers "${Reprise_SOURCE_DIR}/src/base/precompiled.h")
  reprise_library_flags(reprise_headers)
endif()

# reprise_layer(NAME SOURCES ... USES ... CUDA_SOURCES ... CUDA_USES ...) makes the internal library
# reprise_NAME. The CUDA arguments count only in a build with that backend.
function(reprise_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;CUDA_SOURCES;CUDA_USES")
  if(REPRISE_CUDA)
    list(APPEND arg_SOURCES ${arg_CUDA_SOURCES})
    list(APPEND arg_USES ${arg_CUDA_USES})
  endif()
  # Built only for what links it, so that a host which needs no ops does not compile them.
  add_library(reprise_${name} STATIC EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_include_directories(reprise_${name} PUBLIC
    "${Reprise_SOURCE_DIR}/include" "${Reprise_SOURCE_DIR}/src" "${Reprise_SOURCE_DIR}")
  target_link_libraries(reprise_${name} PUBLIC ${arg_USES})
  reprise_library_flags(reprise_${name})
  reprise_use_precompiled(reprise_${name} reprise_headers)
endfunction()

# reprise_product(NAME TARGET FILE LAYER...) makes Reprise::NAME: the shared library libFILE.so, which
# holds those layers and shows its users the public headers alone.
function(reprise_product name target file)
  add_library(${target} SHARED)
  add_library(Reprise::${name} ALIAS ${target})
  foreach(layer IN LISTS ARGN)
    target_sources(${target} PRIVATE "$<TARGET_OBJECTS:reprise_${layer}>")
    target_link_libraries(${target} PRIVATE reprise_${layer})
  endforeach()
  target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${Reprise_SOURCE_DIR}/include>"
                                                 "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_compile_features(${target} INTERFACE cxx_std_20)
  set(exports "${Reprise_SOURCE_DIR}/cmake/exports.map")
  # Its own calls stay within it, whatever else the process has loaded.
  target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}"
                                        "LINKER:-Bsymbolic-functions,--no-undefined")
  # It starts without the libraries that it loads at their first use.
  target_link_options(${target} PRIVATE LINKER:--as-needed)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file} EXPORT_NAME ${name} LINKER_LANGUAGE CXX LINK_DEPENDS "${exports}"
    VERSION ${PROJECT_VERSION} SOVERSION ${REPRISE_ABI_VERSION})
  if(SKBUILD OR NOT REPRISE_INSTALL)
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

# reprise_program(NAME SOURCES ... USES ... CUDA_SOURCES ... CUDA_USES ...) makes bin/NAME.
function(reprise_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;CUDA_SOURCES;CUDA_USES")
  if(REPRISE_CUDA)
    list(APPEND arg_SOURCES ${arg_CUDA_SOURCES})
    list(APPEND arg_USES ${arg_CUDA_USES})
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_USES})
  reprise_warnings(${name})
endfunction()

# For the files that parse a command line: optimizing CLI11 would take half a minute for each.
function(reprise_command_lines)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS -O0)
endfunction()
