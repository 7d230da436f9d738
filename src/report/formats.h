#pragma once

#include <string>
#include <string_view>

#include "reprise/profile.h"

// Each of these, like each analysis, relies on a profile that has passed `validate`.
namespace reprise::report {

inline constexpr std::string_view kProfileFormat = "reprise-profile";
inline constexpr int kProfileVersion = 1;

/// Reads what `Profile::json` wrote, and validates it. Throws an `Error` with the cause.
[[nodiscard]] Profile parse_profile(std::string text);

[[nodiscard]] std::string to_table(const Profile& profile, const ReportOptions& options);
[[nodiscard]] std::string to_csv(const Profile& profile, const ReportOptions& options);
[[nodiscard]] std::string to_json(const Profile& profile, const ReportOptions& options);
[[nodiscard]] std::string to_trace(const Profile& profile);
[[nodiscard]] std::string to_dot(const Profile& profile, const ReportOptions& options);

/// Users' text as a JSON string with its quotes. Bytes that are not UTF-8 become U+FFFD.
[[nodiscard]] std::string json_string(std::string_view text);

/// `text` with U+FFFD for the bytes that are not UTF-8.
[[nodiscard]] std::string valid_utf8(std::string_view text);

}  // namespace reprise::report
