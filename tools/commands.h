#pragma once

#include <string>

#include "reprise/profile.h"

// What the `reprise` program does once it has read its arguments. A path of "-" stands for standard
// input or output. Each function throws on an error.
namespace reprise::tool {

void print_devices();

void write_report(const std::string& profile_path, ReportOptions options,
                  const std::string& output_path);

/// Returns whether there is a regression.
[[nodiscard]] bool print_diff(const std::string& old_path, const std::string& new_path,
                              double fail_above_percent);

}  // namespace reprise::tool
