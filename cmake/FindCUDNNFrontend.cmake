# Defines CUDNN::frontend, the header-only C++ interface to cuDNN's graph API. Call it after cuDNN has
# been found. Looks in the system's folders and in CUDNNFrontend_ROOT.

find_path(CUDNNFrontend_INCLUDE_DIR cudnn_frontend.h PATH_SUFFIXES include)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CUDNNFrontend REQUIRED_VARS CUDNNFrontend_INCLUDE_DIR)

if(CUDNNFrontend_FOUND AND NOT TARGET CUDNN::frontend)
  add_library(CUDNN::frontend INTERFACE IMPORTED)
  # Its JSON support is only for saving graphs, and would double the time to compile it.
  set_target_properties(CUDNN::frontend PROPERTIES
                        INTERFACE_INCLUDE_DIRECTORIES "${CUDNNFrontend_INCLUDE_DIR}"
                        INTERFACE_COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB
                        INTERFACE_LINK_LIBRARIES CUDNN::cudnn)
endif()
