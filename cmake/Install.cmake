# What `cmake --install`, CPack and a wheel hold. It all finds its libraries by relative paths.

include(CMakePackageConfigHelpers)

if(SKBUILD)
  set(lib reprise/lib)
  set(bin reprise/bin)
  # PyTorch's and JAX's CUDA libraries come first, so that a process loads one copy in any order.
  set(cuda_folders "$ORIGIN/../../nvidia/cu13/lib" "$ORIGIN/../../nvidia/cudnn/lib")
  # NVRTC opens its builtins by name, with no path of its own. Unlike RUNPATH, RPATH serves that too.
  target_link_options(reprise_shared PRIVATE LINKER:--disable-new-dtags)
  set(products reprise_shared)
  # A wheel cannot hold links.
  set_target_properties(reprise_shared PROPERTIES VERSION ${REPRISE_ABI_VERSION})
  install(TARGETS reprise_shared LIBRARY DESTINATION ${lib} COMPONENT python NAMELINK_SKIP)
  set(licenses reprise/licenses)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME python)
else()
  set(lib "${CMAKE_INSTALL_LIBDIR}")
  set(bin "${CMAKE_INSTALL_BINDIR}")
  set(licenses "${CMAKE_INSTALL_DOCDIR}/licenses")
  set(products reprise_shared reprise_device_shared)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME reprise)
  install(TARGETS ${products} EXPORT RepriseTargets LIBRARY DESTINATION "${lib}")
  install(DIRECTORY include/reprise TYPE INCLUDE)

  set(package "${lib}/cmake/Reprise")
  install(EXPORT RepriseTargets NAMESPACE Reprise:: DESTINATION "${package}")
  configure_package_config_file(cmake/RepriseConfig.cmake.in package/RepriseConfig.cmake
                                INSTALL_DESTINATION "${package}")
  write_basic_package_version_file(package/RepriseConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package}")
endif()

if(REPRISE_CUDA)
  # The cuDNN that scripts/setup fetches goes with the checkout, which may be a temporary one.
  cmake_path(IS_PREFIX PROJECT_SOURCE_DIR "${CUDNN_LIBRARY}" NORMALIZE cudnn_is_fetched)
  if(CUDNN_ROOT AND NOT cudnn_is_fetched)
    cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
    list(APPEND cuda_folders "${cudnn_folder}")
  endif()
  list(APPEND cuda_folders "${CUDAToolkit_LIBRARY_DIR}")
endif()
set(library_path "$ORIGIN/reprise" ${cuda_folders})
set_target_properties(${products} PROPERTIES INSTALL_RPATH "${library_path}")
if(TARGET reprise)
  file(RELATIVE_PATH bin_to_lib "/${bin}" "/${lib}")
  list(TRANSFORM library_path REPLACE "^\\$ORIGIN" "$ORIGIN/${bin_to_lib}")
  set_target_properties(reprise PROPERTIES INSTALL_RPATH "${library_path}")
  install(TARGETS reprise RUNTIME DESTINATION "${bin}")
endif()

# The dependencies go along only if they are those of scripts/setup, which no system has.
cmake_path(SET bundle NORMALIZE "${glog_DIR}/../../../bundle")
if(EXISTS "${bundle}/receipt")
  install(DIRECTORY "${bundle}/lib/" DESTINATION "${lib}/reprise")
  install(DIRECTORY "${bundle}/licenses/" DESTINATION "${licenses}")
  # Code of these two is compiled in.
  foreach(wheel bokeh cudnn-frontend)
    file(GLOB texts "${bundle}/../../${wheel}/*.dist-info/licenses/*")
    install(FILES ${texts} DESTINATION "${licenses}/${wheel}")
  endforeach()
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  string(TOLOWER "reprise-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}" name)
  set(CPACK_PACKAGE_FILE_NAME "${name}")
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};Reprise;reprise;/")
  include(CPack)
endif()
