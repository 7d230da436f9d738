# A user's project. scripts/test-package copies it out of the checkout, with the examples beside it.

cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES CXX)

# As NAME=VALUE, but for the entries of FetchContent itself.
function(read_cache result)
  get_cmake_property(names CACHE_VARIABLES)
  list(FILTER names EXCLUDE REGEX "^(FETCHCONTENT_|GIT_EXECUTABLE$)")
  foreach(name IN LISTS names)
    list(APPEND entries "${name}=$CACHE{${name}}")
  endforeach()
  set(${result} "${entries}" PARENT_SCOPE)
endfunction()

if(REPOSITORY)
  foreach(module Dependencies FindCUDNN)
    file(WRITE "${PROJECT_BINARY_DIR}/modules/${module}.cmake"
         "message(FATAL_ERROR \"Reprise read a module of its host\")")
  endforeach()
  list(APPEND CMAKE_MODULE_PATH "${PROJECT_BINARY_DIR}/modules")

  include(FetchContent)
  FetchContent_Declare(Reprise GIT_REPOSITORY "${REPOSITORY}" GIT_TAG "${COMMIT}")
  # An entry of the host's that Reprise's own search replaces.
  set(glog_DIR "${PROJECT_BINARY_DIR}/elsewhere" CACHE PATH "")
  read_cache(before)
  FetchContent_MakeAvailable(Reprise)
  read_cache(after)
  if(NOT before STREQUAL after)
    list(REMOVE_ITEM after ${before})
    message(FATAL_ERROR "Reprise changed its host's cache: ${after}")
  endif()
else()
  find_package(Reprise 0.1 REQUIRED)
endif()

add_executable(train train_mlp.cpp)
target_link_libraries(train PRIVATE Reprise::reprise)

add_executable(embed embed_framework/bridge.cpp embed_framework/main.cpp embed_framework/platform.cpp)
target_compile_definitions(embed PRIVATE REPRISE_CUDA=0)
target_link_libraries(embed PRIVATE Reprise::device)

# Asking for both must give one copy of the runtime.
add_executable(both train_mlp.cpp)
target_link_libraries(both PRIVATE Reprise::device Reprise::reprise)

# Two copies all the same, which must be an error and not a step that records nothing.
add_executable(mixed train_mlp.cpp)
target_link_libraries(mixed PRIVATE "$<TARGET_FILE:Reprise::device>" Reprise::reprise)
add_dependencies(mixed embed)
