#pragma once

#include <string_view>

namespace reprise::report {

/// The files of this folder and the plotting library as one HTML text, which the build makes. It is
/// cut where the JSON of a profile goes, inside a script element.
extern const std::string_view kPageBeforeData;
extern const std::string_view kPageAfterData;

}  // namespace reprise::report
