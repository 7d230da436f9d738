# The package reprise. The build folder gets one too, for PYTHONPATH=build/python.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 REQUIRED CONFIG)

# Its own domain keeps nanobind's settings and types apart from those of JAX and other extensions.
nanobind_add_module(reprise_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN reprise
  src/closure.cpp
  src/collective.cpp
  src/cuda_stream.cpp
  src/device.cpp
  src/dlpack.cpp
  src/forms.cpp
  src/input_queue.cpp
  src/interpreter.cpp
  src/module.cpp
  src/ops.cpp
  src/optimizers.cpp
  src/profile.cpp
  src/program.cpp
  src/signals.cpp
  src/stages.cpp
  src/tensor.cpp
  src/training.cpp
  src/watch.cpp)
reprise_warnings(reprise_python)
target_compile_definitions(reprise_python PRIVATE REPRISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(reprise_python PRIVATE Reprise::reprise dlpack::dlpack)
if(REPRISE_CUDA)
  target_include_directories(reprise_python SYSTEM PRIVATE
                             "${CUDNN_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
endif()

set(package "${CMAKE_CURRENT_BINARY_DIR}/reprise")
set_target_properties(reprise_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}" INSTALL_RPATH "$ORIGIN/lib")
file(MAKE_DIRECTORY "${package}")
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/reprise" reprise/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/reprise/${entry}" "${package}/${entry}" SYMBOLIC)
endforeach()

# torch.compile finds the backend by an entry point. An installed package has pyproject.toml's.
set(metadata "${CMAKE_CURRENT_BINARY_DIR}/reprise.dist-info")
file(CONFIGURE OUTPUT "${metadata}/METADATA"
     CONTENT "Metadata-Version: 2.1\nName: reprise\nVersion: ${PROJECT_VERSION}\n")
file(CONFIGURE OUTPUT "${metadata}/entry_points.txt"
     CONTENT "[torch_dynamo_backends]\nreprise = reprise.torch:backend\n")

install(TARGETS reprise_python LIBRARY DESTINATION reprise COMPONENT python)
install(DIRECTORY reprise/ DESTINATION reprise COMPONENT python PATTERN __pycache__ EXCLUDE)
