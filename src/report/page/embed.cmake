# Run with `cmake -P`. Puts the page together from page.html and the files in the lists STYLES, LIBRARY
# and MODULES, and writes it to OUTPUT as the C++ that defines what shell.h declares.

function(concatenate result)
  set(all "")
  foreach(path IN LISTS ARGN)
    file(READ "${path}" text)
    string(TOLOWER "${text}" lower_case)
    if(lower_case MATCHES "</script|</style|<!--|\\)embedded\"")
      message(FATAL_ERROR "${path} cannot be put inside the page: it holds ${CMAKE_MATCH_0}")
    endif()
    string(APPEND all "${text}\n")
  endforeach()
  set(${result} "${all}" PARENT_SCOPE)
endfunction()

concatenate(styles ${STYLES})
concatenate(library ${LIBRARY})
concatenate(modules ${MODULES})
# The modules become one, so each must follow those that it imports, and no two may declare one name.
string(REGEX REPLACE "\nimport {[^}]*} from \"[^\"]*\";" "" modules "${modules}")

# Where the data goes, one string ends and the next begins.
set(data ")embedded\"sv;\n\nconst std::string_view kPageAfterData = R\"embedded(")
file(READ "${CMAKE_CURRENT_LIST_DIR}/page.html" page)
string(REGEX REPLACE "/\\* (@[a-z]+@) \\*/" "\\1" page "${page}")
string(CONFIGURE "${page}" page @ONLY)
file(WRITE "${OUTPUT}" "#include \"report/page/shell.h\"

namespace reprise::report {

using namespace std::string_view_literals;

const std::string_view kPageBeforeData = R\"embedded(${page})embedded\"sv;

}  // namespace reprise::report
")
