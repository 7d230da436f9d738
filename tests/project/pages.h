#pragma once

#include <string>
#include <vector>

#include "tests/project/source_tree.h"

namespace reprise::test {

// The pages are README.md and the Markdown files under docs/.

/// One line for each block of C++ in a page that is not, apart from indentation, a run of lines in
/// a source file under examples/, tests/ or ops/passes/.
[[nodiscard]] std::vector<std::string> uncompiled_blocks(const SourceTree& tree);

/// One line for each relative link in a page whose file, folder or heading does not exist.
[[nodiscard]] std::vector<std::string> broken_links(const SourceTree& tree);

}  // namespace reprise::test
