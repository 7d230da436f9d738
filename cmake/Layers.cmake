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
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 20
                        COMPILE_WARNING_AS_ERROR ${REPRISE_WERROR})
endfunction()

# reprise_layer(NAME SOURCES ... USES ... CUDA_SOURCES ... CUDA_USES ...) makes the internal library
# reprise_NAME. The CUDA arguments count only in a build with that backend.
function(reprise_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;CUDA_SOURCES;CUDA_USES")
  if(REPRISE_CUDA)
    list(APPEND arg_SOURCES ${arg_CUDA_SOURCES})
    list(APPEND arg_USES ${arg_CUDA_USES})
  endif()
  add_library(reprise_${name} STATIC ${arg_SOURCES})
  target_include_directories(reprise_${name} PUBLIC
    "${Reprise_SOURCE_DIR}/include" "${Reprise_SOURCE_DIR}/src" "${Reprise_SOURCE_DIR}")
  target_link_libraries(reprise_${name} PUBLIC ${arg_USES})
  # A fused multiply-add here and not there would make results depend on how code is inlined.
  target_compile_options(reprise_${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>")
  reprise_warnings(reprise_${name})
endfunction()

# reprise_product(NAME LAYERS ...) makes Reprise::NAME, which links those layers and shows its users
# the public headers alone.
function(reprise_product name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LAYERS")
  add_library(reprise_public_${name} INTERFACE)
  add_library(Reprise::${name} ALIAS reprise_public_${name})
  target_include_directories(reprise_public_${name} INTERFACE "${Reprise_SOURCE_DIR}/include")
  target_compile_features(reprise_public_${name} INTERFACE cxx_std_20)
  foreach(layer IN LISTS arg_LAYERS)
    target_link_libraries(reprise_public_${name} INTERFACE "$<LINK_ONLY:reprise_${layer}>")
  endforeach()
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
