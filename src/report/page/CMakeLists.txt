set(styles theme.css layout.css parts.css tree.css)
# Each after those that it imports.
set(modules
  dom.js units.js data.js theme.js selection.js labels.js scopes.js tooltip.js plot.js
  timeline_tracks.js timeline_painter.js timeline.js
  tree_model.js tree.js
  summary.js detail.js roofline.js memory.js main.js)

set(shell "${CMAKE_CURRENT_BINARY_DIR}/shell.cpp")
add_custom_command(OUTPUT "${shell}"
  COMMAND "${CMAKE_COMMAND}" "-DOUTPUT=${shell}" "-DSTYLES=${styles}" "-DLIBRARY=${BokehJS_SCRIPTS}"
          "-DMODULES=${modules}" -P embed.cmake
  DEPENDS embed.cmake page.html ${styles} ${modules} ${BokehJS_SCRIPTS}
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  COMMENT "Putting the report page together"
  VERBATIM)

reprise_layer(page SOURCES "${shell}")
# The standard asks compilers for 64 KiB in a string, and they all take far more.
target_compile_options(reprise_page PRIVATE -Wno-overlength-strings)
