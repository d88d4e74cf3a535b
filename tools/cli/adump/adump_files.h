// Finds the kernel dumps among the files and folders that a user names.
#ifndef TENSORTAP_TOOLS_CLI_ADUMP_ADUMP_FILES_H_
#define TENSORTAP_TOOLS_CLI_ADUMP_ADUMP_FILES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/formats/adump/dump_name.h"

namespace tensortap {

struct AdumpFile {
  std::string path;
  std::string folder;  // From the folder that the user named. Empty for a file that they named.
  std::uint64_t size = 0;
  // A file that the user names may have been renamed. Then only the stem and content are known.
  adump::DumpName name;
  bool has_runtime_name = true;
};

struct AdumpListing {
  std::vector<AdumpFile> files;
  std::vector<std::string> errors;  // One for each path that could not be looked at.
  std::uint64_t skipped = 0;        // Files in the folders that are not named as dumps are.
};

// Lists each file once, and each folder's in order of name. It follows no link to a folder inside a
// tree, and stays out of `output_folder`.
AdumpListing FindAdumpFiles(const std::vector<std::string>& paths,
                            const std::string& output_folder = "");

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_ADUMP_ADUMP_FILES_H_
