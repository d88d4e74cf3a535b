#include "tools/analysis/report/text_page.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/base/user_text.h"

namespace tensortap::analysis {
namespace {

// Installed packages lie in a folder site-packages or dist-packages.
constexpr std::string_view kPackages = "-packages/";

}  // namespace

std::string ShortPath(std::string_view file) {
  if (const std::size_t at = file.rfind(kPackages); at != std::string_view::npos)
    return std::string(file.substr(at + kPackages.size()));
  std::error_code error;
  return std::string(absl::StripPrefix(file, (std::filesystem::current_path(error) / "").string()));
}

std::vector<Frame> FramesToShow(const Place& place) {
  if (!place.source) return {};
  const auto own = std::ranges::find_if(place.stack, [](const std::string& frame) {
    return !absl::StrContains(frame, kPackages) && !absl::StrContains(frame, "/lib/python3");
  });
  const bool is_in_library =
      absl::StrContains(place.source->file, kPackages) && own != place.stack.end();
  if (is_in_library) return {Frame::Parse(*own), *place.source};
  return {*place.source};
}

std::string Sentence(const Place& place) {
  return absl::StrCat(place.name, ", in step ", place.step, " on rank ", place.rank, ".");
}

void Page::Line(std::string_view text) { absl::StrAppend(&text_, EscapeControls(text), "\n"); }

void Page::Field(std::string_view label, std::string_view text) {
  if (!text.empty()) Line(absl::StrFormat("  %-8s %s", label, Abbreviated(text, kLongestText)));
}

void Page::Where(const Place& place) {
  std::string_view label = "Source";
  for (Frame& frame : FramesToShow(place)) {
    frame.file = ShortPath(frame.file);
    Field(std::exchange(label, "Library"), frame.Location());
    Field("", frame.code);
  }
  Field("Module", place.module);
}

void Page::Lines(std::span<const std::string> lines, std::size_t shown) {
  for (const std::string& line : lines.first(std::min(lines.size(), shown))) Line(line);
  if (lines.size() > shown)
    Line(absl::StrCat("And ", lines.size() - shown, " more. Add --json to see them all."));
}

}  // namespace tensortap::analysis
