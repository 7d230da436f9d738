#include "report/formats.h"
#include "report/html.h"
#include "report/validation.h"
#include "reprise/error.h"
#include "reprise/profile.h"

namespace reprise {

std::string_view to_string(View view) noexcept {
  return view == View::alone ? "alone" : "as run";
}

std::string Profile::render(const ReportOptions& options) const {
  report::validate(*this);
  switch (options.format) {
    case ReportFormat::table:
      return report::to_table(*this, options);
    case ReportFormat::csv:
      return report::to_csv(*this, options);
    case ReportFormat::json:
      return report::to_json(*this, options);
    case ReportFormat::html:
      return report::to_html(*this);
    case ReportFormat::trace:
      return report::to_trace(*this);
    case ReportFormat::dot:
      return report::to_dot(*this, options);
  }
  throw InvalidArgument("ReportOptions::format is none of the formats");
}

std::string Profile::table(std::optional<View> view) const {
  return render({.view = view});
}

}  // namespace reprise
