#include <array>
#include <utility>

#include "c_api/handles.h"
#include "c_api/text.h"

namespace reprise::c_api {
namespace {

constexpr std::array kReportFormats{ReportFormat::table, ReportFormat::csv,   ReportFormat::json,
                                    ReportFormat::html,  ReportFormat::trace, ReportFormat::dot};
constexpr std::array kGroupings{GroupBy::node, GroupBy::op, GroupBy::scope, GroupBy::phase};

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

RepriseStatus reprise_profiler_attach(const RepriseProgram* program,
                                      const RepriseProfilerOptions* options,
                                      RepriseProfiler** profiler) {
  return status_of("reprise_profiler_attach", [&] {
    RepriseProfiler** const result = required(profiler, "profiler");
    const RepriseProfilerOptions given = read_struct<24>(options, "options");
    ProfilerOptions settings;
    if (given.every != 0) settings.every = given.every;
    if (given.first_step != 0) settings.warm_up = given.first_step - 1;
    Profiler attached(checked(program, "program")->program, settings);
    *result = NewHandle<RepriseProfiler>(std::move(attached)).give();
  });
}

RepriseStatus reprise_profiler_release(RepriseProfiler* profiler) {
  return release("reprise_profiler_release", profiler);
}

RepriseStatus reprise_profiler_set_enabled(RepriseProfiler* profiler, int32_t enabled) {
  return status_of("reprise_profiler_set_enabled",
                   [&] { checked(profiler, "profiler")->set_enabled(enabled != 0); });
}

RepriseStatus reprise_profiler_report(const RepriseProfiler* profiler, RepriseProfile** profile) {
  return status_of("reprise_profiler_report", [&] {
    RepriseProfile** const result = required(profile, "profile");
    *result = NewHandle<RepriseProfile>(checked(profiler, "profiler")->report()).give();
  });
}

RepriseStatus reprise_profile_release(RepriseProfile* profile) {
  return release("reprise_profile_release", profile);
}

RepriseStatus reprise_profile_render(const RepriseProfile* profile,
                                     const RepriseReportOptions* options, char** text) {
  return status_of("reprise_profile_render", [&] {
    char** const result = required(text, "text");
    const RepriseReportOptions given = read_struct<24>(options, "options");
    const ReportOptions settings{.format = meaning_of(given.format, kReportFormats, "format"),
                                 .by = meaning_of(given.by, kGroupings, "by"),
                                 .top = unless_zero(given.top)};
    *result = new_text(checked(profile, "profile")->render(settings));
  });
}

RepriseStatus reprise_profile_save(const RepriseProfile* profile, const char* path) {
  return status_of("reprise_profile_save",
                   [&] { checked(profile, "profile")->save(required(path, "path")); });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace reprise::c_api
