// Finds the kernel dumps among the files and folders that a user names.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/formats/adump/dump_name.h"

namespace tensortap {

struct AdumpFile {
  std::string path;
  // The file's folder, relative to the folder that the user named. It is empty if the user named
  // the file itself.
  std::string folder;
  std::uint64_t size = 0;
  // A file that the user names may have been renamed. Then `has_runtime_name` is false, and only
  // the name's stem and content are known.
  adump::DumpName name;
  bool has_runtime_name = true;
};

struct AdumpListing {
  std::vector<AdumpFile> files;
  std::vector<std::string> errors;  // Each names a path that could not be read.
  std::uint64_t skipped = 0;        // The number of files not named like kernel dumps.
};

// Lists each file once. A folder's files come in the order of their timestamps. The search skips
// `output_folder`, and any link to a folder that encloses the link.
AdumpListing FindAdumpFiles(const std::vector<std::string>& paths,
                            const std::string& output_folder = "");

}  // namespace tensortap
