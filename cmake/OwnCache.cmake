# Within a host project, what Reprise finds and defaults to must not decide what the host finds. So
# the entries that it adds move from the host's cache to a file of its own, from which the next run
# of CMake takes them. An entry that the host has is used, and left as it was.

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  set(reprise_own_cache "")
else()
  set(reprise_own_cache "${CMAKE_CURRENT_BINARY_DIR}/OwnCache.cmake")
endif()

# Notes the host's entries, and puts back Reprise's own. It comes before anything that adds one.
function(reprise_enter_cache)
  if(NOT reprise_own_cache)
    return()
  endif()
  get_cmake_property(names CACHE_VARIABLES)
  set(reprise_host_entries "${names}" PARENT_SCOPE)
  foreach(name IN LISTS names)
    set("reprise_host_value_${name}" "$CACHE{${name}}" PARENT_SCOPE)
  endforeach()
  # A host that starts afresh has no cache yet.
  if(EXISTS "${CMAKE_BINARY_DIR}/CMakeCache.txt")
    include("${reprise_own_cache}" OPTIONAL)
  endif()
  file(WRITE "${reprise_own_cache}" "")
endfunction()

# Makes each entry that was added or changed since then a variable of the calling folder.
function(reprise_leave_cache)
  if(NOT reprise_own_cache)
    return()
  endif()
  get_cmake_property(names CACHE_VARIABLES)
  foreach(name IN LISTS names)
    set(value "$CACHE{${name}}")
    if(NOT name IN_LIST reprise_host_entries)
      set("${name}" "${${name}}" PARENT_SCOPE)
      get_property(type CACHE "${name}" PROPERTY TYPE)
      file(APPEND "${reprise_own_cache}"
           "if(NOT DEFINED [==[${name}]==])\n"
           "  set([==[${name}]==] [==[${value}]==] CACHE ${type} \"\")\n"
           "endif()\n")
      unset("${name}" CACHE)
    elseif(NOT value STREQUAL "${reprise_host_value_${name}}")
      set("${name}" "${${name}}" PARENT_SCOPE)
      set_property(CACHE "${name}" PROPERTY VALUE "${reprise_host_value_${name}}")
    endif()
  endforeach()
endfunction()
