#include "tools/analysis/msprobe/workbook.h"

#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/user_text.h"
#include "common/formats/json/real_text.h"
#include "tools/analysis/report/output_file.h"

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

// Returns the name and the content of each part of a workbook other than its sheets.
std::vector<std::pair<std::string, std::string>> DescribeWorkbook(std::size_t sheet_count) {
  std::string types = absl::StrCat(
      R"(<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>)",
      R"(<Default Extension="xml" ContentType="application/xml"/>)",
      Override("workbook.xml", "sheet.main"), Override("styles.xml", "styles"));
  std::string links = Relationship("styles", "styles", "styles.xml");
  std::string sheets;
  for (std::size_t i = 1; i <= sheet_count; ++i) {
    const std::string part = absl::StrCat("worksheets/sheet", i, ".xml");
    types += Override(part, "worksheet");
    links += Relationship(absl::StrCat("rId", i), "worksheet", part);
    absl::StrAppend(&sheets, "<sheet xmlns:r=\"", kSchemas,
                    "officeDocument/2006/relationships\" name=\"",
                    sheet_count == 1 ? "Sheet1" : absl::StrCat("part_", i - 1), "\" sheetId=\"", i,
                    "\" r:id=\"rId", i, "\"/>");
  }
  return {{"[Content_Types].xml", Document("Types", "package/2006/content-types", types)},
          {"_rels/.rels", Document("Relationships", "package/2006/relationships",
                                   Relationship("book", "officeDocument", "xl/workbook.xml"))},
          {"xl/_rels/workbook.xml.rels",
           Document("Relationships", "package/2006/relationships", links)},
          {"xl/workbook.xml", Document("workbook", "spreadsheetml/2006/main",
                                       absl::StrCat("<sheets>", sheets, "</sheets>"))},
          {"xl/styles.xml", Document("styleSheet", "spreadsheetml/2006/main", kStyles)}};
}

// Compresses `content`, which it takes over, into the archive under `name`.
bool AddPart(zip_t* archive, const std::string& name, zip_source_t* content) {
  constexpr zip_uint32_t kFastestLevel = 1;
  constexpr zip_uint16_t kFirstDosDate = 0x21;  // A fixed date keeps the output reproducible.
  const zip_int64_t index = zip_file_add(archive, name.c_str(), content, 0);
  if (index < 0) zip_source_free(content);
  return index >= 0 &&
         zip_set_file_compression(archive, index, ZIP_CM_DEFLATE, kFastestLevel) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFirstDosDate, 0) == 0;
}

absl::Status CopyToFile(zip_source_t* source, const std::string& path) {
  OutputFile file(path);
  std::string block(kChunkBytes, '\0');
  zip_int64_t count = zip_source_open(source);
  while (count >= 0 && (count = zip_source_read(source, block.data(), block.size())) > 0) {
    file.Append({block.data(), static_cast<std::size_t>(count)});
  }
  return count < 0 ? CannotWrite(path, zip_error_strerror(zip_source_error(source)))
                   : file.Finish();
}

}  // namespace

Workbook::Workbook(std::string path, std::vector<SheetCell> header)
    : path_(std::move(path)), header_(std::move(header)) {
  BeginSheet();
}

void Workbook::BeginSheet() {
  std::string name = std::filesystem::path(path_).replace_filename(".sheet-XXXXXX");
  const int fd = mkostemp(name.data(), O_CLOEXEC);
  if (fd >= 0) unlink(name.c_str());
  sheets_.emplace_back(fd < 0 ? nullptr : fdopen(fd, "w+"), std::fclose);
  if (!sheets_.back() && error_ == 0) error_ = errno;
  text_ = absl::StrCat(kProlog, "<worksheet xmlns=\"", kSchemas,
                       "spreadsheetml/2006/main\"><sheetData>");
  rows_ = 0;
  AddRow(header_);
}

void Workbook::EndSheet() {
  text_ += "</sheetData></worksheet>";
  FlushText();
  if (error_ == 0 && std::fseek(sheets_.back().get(), 0, SEEK_SET) != 0) error_ = errno;
}

void Workbook::FlushText() {
  if (error_ == 0 && std::fwrite(text_.data(), text_.size(), 1, sheets_.back().get()) != 1) {
    error_ = errno;
  }
  text_.clear();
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
  if (text_.size() >= kChunkBytes) FlushText();
}

absl::Status Workbook::Finish() {
  EndSheet();
  if (error_ != 0) return CannotWrite(path_, std::strerror(error_));
  // The archive is built in memory, so that OutputFile decides the workbook's permissions.
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> compressed(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  zip_t* const archive = zip_open_from_source(compressed.get(), ZIP_TRUNCATE, nullptr);
  if (archive == nullptr) return CannotWrite(path_, std::strerror(ENOMEM));
  zip_source_keep(compressed.get());
  const auto parts = DescribeWorkbook(sheets_.size());
  bool is_added = true;
  for (const auto& [name, text] : parts) {
    is_added &= AddPart(archive, name, zip_source_buffer(archive, text.data(), text.size(), 0));
  }
  for (std::size_t i = 0; i < sheets_.size(); ++i) {
    is_added &= AddPart(archive, absl::StrCat("xl/worksheets/sheet", i + 1, ".xml"),
                        zip_source_filep(archive, sheets_[i].release(), 0, ZIP_LENGTH_TO_END));
  }
  if (is_added && zip_close(archive) == 0) return CopyToFile(compressed.get(), path_);
  absl::Status failure = CannotWrite(path_, zip_strerror(archive));
  zip_discard(archive);
  return failure;
}

}  // namespace tensortap::analysis
