#include "tools/analysis/msprobe/workbook.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/user_text.h"
#include "common/formats/json/real_text.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxRows = 1'048'500;
constexpr std::size_t kMaxCellBytes = 32'000;
constexpr std::size_t kChunkBytes = std::size_t{1} << 20;
constexpr std::string_view kProlog =
    "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n";
constexpr std::string_view kSchemas = "http://schemas.openxmlformats.org/";
constexpr std::string_view kTypes = "application/vnd.openxmlformats-officedocument.spreadsheetml.";

// The styles are in the order of Fill.
constexpr std::string_view kStyles =
    R"(<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts><fills count="4">)"
    R"(<fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill>)"
    R"(<fill><patternFill patternType="solid"><fgColor rgb="00FFFF00"/></patternFill></fill>)"
    R"(<fill><patternFill patternType="solid"><fgColor rgb="00FF0000"/></patternFill></fill></fills>)"
    R"(<borders count="1"><border/></borders><cellStyleXfs count="1"><xf/></cellStyleXfs>)"
    R"(<cellXfs count="3"><xf/><xf fillId="2" applyFill="1"/><xf fillId="3" applyFill="1"/></cellXfs>)"
    R"(<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>)";

void AppendText(std::string_view text, std::string& out) {
  const auto is_plain = [](char c) {
    return c >= ' ' && c <= '~' && c != '<' && c != '&' && c != '>';
  };
  if (text.size() <= kMaxCellBytes && std::ranges::all_of(text, is_plain)) {
    out += text;
    return;
  }
  const std::string printable =
      absl::StrReplaceAll(Abbreviated(EscapeControls(text), kMaxCellBytes),
                          {{"\xEF\xBF\xBE", "?"}, {"\xEF\xBF\xBF", "?"}});
  out += absl::StrReplaceAll(printable, {{"<", "&lt;"}, {">", "&gt;"}, {"&", "&amp;"}});
}

void AppendCell(const SheetCell& cell, std::string_view opening, std::string& out) {
  out += opening;
  const double* const number = std::get_if<double>(&cell);
  const std::string* const text = std::get_if<std::string>(&cell);
  if (number != nullptr && std::isfinite(*number)) {
    char digits[kMaxNumberBytes];
    std::string_view spelt(digits, PutReal(*number, digits));
    if (spelt.ends_with(".0")) spelt.remove_suffix(2);
    out.append("><v>").append(spelt).append("</v></c>");
  } else if (text != nullptr && text->empty()) {
    out += "/>";
  } else {
    out += R"( t="inlineStr"><is><t>)";
    AppendText(text != nullptr       ? std::string_view(*text)
               : std::isnan(*number) ? "Nan"
               : *number > 0         ? "inf"
                                     : "-inf",
               out);
    out += "</t></is></c>";
  }
}

std::string Relationship(std::string_view id, std::string_view type, std::string_view target) {
  return absl::StrCat("<Relationship Id=\"", id, "\" Type=\"", kSchemas,
                      "officeDocument/2006/relationships/", type, "\" Target=\"", target, "\"/>");
}

std::string Override(std::string_view part, std::string_view type) {
  return absl::StrCat("<Override PartName=\"/xl/", part, "\" ContentType=\"", kTypes, type,
                      "+xml\"/>");
}

std::string Document(std::string_view tag, std::string_view schema, std::string_view content) {
  return absl::StrCat(kProlog, "<", tag, " xmlns=\"", kSchemas, schema, "\">", content, "</", tag,
                      ">");
}

}  // namespace

Workbook::Workbook(const std::string& path, std::vector<SheetCell> header)
    : zip_(path), header_(std::move(header)) {
  BeginSheet();
}

void Workbook::BeginSheet() {
  zip_.BeginFile(absl::StrCat("xl/worksheets/sheet", ++sheets_, ".xml"));
  text_ = absl::StrCat(kProlog, "<worksheet xmlns=\"", kSchemas,
                       "spreadsheetml/2006/main\"><sheetData>");
  rows_ = 0;
  AddRow(header_);
}

void Workbook::EndSheet() {
  text_ += "</sheetData></worksheet>";
  Flush();
  compressing_.get();
}

void Workbook::Flush() {
  if (compressing_.valid()) compressing_.get();
  compressing_ = std::async(std::launch::async,
                            [this, text = std::exchange(text_, {})] { zip_.Append(text); });
}

void Workbook::AddRow(std::span<const SheetCell> cells, Fill fill) {
  if (rows_ > kMaxRows) {
    EndSheet();
    BeginSheet();
  }
  absl::StrAppend(&text_, "<row r=\"", ++rows_, "\">");
  const std::string opening =
      fill == Fill::kPlain ? "<c" : absl::StrCat("<c s=\"", static_cast<int>(fill), "\"");
  for (const SheetCell& cell : cells) AppendCell(cell, opening, text_);
  text_ += "</row>";
  if (text_.size() >= kChunkBytes) Flush();
}

absl::Status Workbook::Finish() {
  EndSheet();
  std::string types = absl::StrCat(
      R"(<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>)",
      R"(<Default Extension="xml" ContentType="application/xml"/>)",
      Override("workbook.xml", "sheet.main"), Override("styles.xml", "styles"));
  std::string links = Relationship("styles", "styles", "styles.xml");
  std::string sheets;
  for (std::size_t i = 1; i <= sheets_; ++i) {
    const std::string part = absl::StrCat("worksheets/sheet", i, ".xml");
    types += Override(part, "worksheet");
    links += Relationship(absl::StrCat("rId", i), "worksheet", part);
    absl::StrAppend(&sheets, "<sheet xmlns:r=\"", kSchemas,
                    "officeDocument/2006/relationships\" name=\"",
                    sheets_ == 1 ? "Sheet1" : absl::StrCat("part_", i - 1), "\" sheetId=\"", i,
                    "\" r:id=\"rId", i, "\"/>");
  }
  const auto add = [&](std::string_view name, const std::string& text) {
    zip_.BeginFile(name);
    zip_.Append(text);
  };
  add("[Content_Types].xml", Document("Types", "package/2006/content-types", types));
  add("_rels/.rels", Document("Relationships", "package/2006/relationships",
                              Relationship("book", "officeDocument", "xl/workbook.xml")));
  add("xl/_rels/workbook.xml.rels", Document("Relationships", "package/2006/relationships", links));
  add("xl/workbook.xml", Document("workbook", "spreadsheetml/2006/main",
                                  absl::StrCat("<sheets>", sheets, "</sheets>")));
  add("xl/styles.xml", Document("styleSheet", "spreadsheetml/2006/main", kStyles));
  return zip_.Finish();
}

}  // namespace tensortap::analysis
