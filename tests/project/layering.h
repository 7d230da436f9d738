#pragma once

#include <string>
#include <vector>

#include "tests/project/source_tree.h"

namespace reprise::test {

/// One line for each place where code reaches for something that its folder may not use.
[[nodiscard]] std::vector<std::string> layering_faults(const SourceTree& tree);

}  // namespace reprise::test
