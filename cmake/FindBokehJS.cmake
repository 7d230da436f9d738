# Sets BokehJS_SCRIPTS to the files of BokehJS, in the order in which a page must load them. They come
# with Bokeh's Python package, so BokehJS_ROOT is a folder that holds that, such as a site-packages.
# Otherwise it is looked for where scripts/setup puts it.

find_path(BokehJS_SCRIPT_DIR bokeh-api.min.js PATHS "${Reprise_SOURCE_DIR}/.deps/bokeh"
          PATH_SUFFIXES bokeh/server/static/js)

if(BokehJS_SCRIPT_DIR)
  set(BokehJS_SCRIPTS "${BokehJS_SCRIPT_DIR}/bokeh.min.js" "${BokehJS_SCRIPT_DIR}/bokeh-api.min.js")
  # The script's header passes its version to the loader.
  file(READ "${BokehJS_SCRIPT_DIR}/bokeh-api.min.js" script_header LIMIT 4096)
  string(REGEX MATCH "\"([0-9]+\\.[0-9]+\\.[0-9]+)" ignored "${script_header}")
  set(BokehJS_VERSION "${CMAKE_MATCH_1}")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(BokehJS REQUIRED_VARS BokehJS_SCRIPT_DIR
  VERSION_VAR BokehJS_VERSION HANDLE_VERSION_RANGE
  REASON_FAILURE_MESSAGE
    "Run scripts/setup, or `pip install --no-deps --target DIR bokeh~=3.9.0` and set BokehJS_ROOT to DIR.")
