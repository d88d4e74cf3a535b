// Streams files into a zip archive of up to 4 GiB.
#ifndef TENSORTAP_TOOLS_ANALYSIS_MSPROBE_ZIP_WRITER_H_
#define TENSORTAP_TOOLS_ANALYSIS_MSPROBE_ZIP_WRITER_H_

#include <zlib.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "tools/analysis/report/output_file.h"

namespace tensortap::analysis {

class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path);
  ZipWriter(const ZipWriter&) = delete;
  ZipWriter& operator=(const ZipWriter&) = delete;
  ~ZipWriter();

  // It ends the file before.
  void BeginFile(std::string_view name);
  void Append(std::string_view text);
  absl::Status Finish();

 private:
  void Compress(std::string_view text, int flush);
  void EndFile();
  void Emit(std::string_view bytes);
  [[nodiscard]] std::string CommonFields() const;

  std::string path_;
  OutputFile file_;
  z_stream stream_ = {};
  std::string name_;
  std::string directory_;
  std::uint64_t written_ = 0;
  std::uint64_t file_offset_ = 0;
  std::uint32_t crc_ = 0;
  std::uint16_t files_ = 0;
  bool is_too_large_ = false;
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_MSPROBE_ZIP_WRITER_H_
