#include "tools/analysis/report/permissions.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "common/formats/journal/file_names.h"

namespace tensortap::analysis {
namespace {

namespace fs = std::filesystem;

// Returns the group that a new file in `folder` will have.
gid_t GroupOfFilesIn(fs::path folder) {
  struct stat about{};
  while (stat(folder.c_str(), &about) != 0 && folder.has_relative_path()) {
    folder = folder.parent_path();
  }
  return (about.st_mode & S_ISGID) != 0 ? about.st_gid : getegid();
}

// Returns the permission bits that a file of `group` must lack, so that it admits nobody whom
// `path` keeps out.
mode_t MaskFor(const fs::path& path, gid_t group) {
  struct stat about{};
  if (stat(path.c_str(), &about) != 0) return 0;
  // With an access list, the mode no longer tells who is let in.
  if (getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0) return S_IRWXG | S_IRWXO;
  const bool is_folder = S_ISDIR(about.st_mode);
  const mode_t for_group = (about.st_mode >> 3) & S_IRWXO;
  const mode_t for_others = about.st_mode & S_IRWXO;
  const auto mask_of = [is_folder](mode_t rights) -> mode_t {
    if ((rights & (is_folder ? S_IXOTH : S_IROTH)) == 0) return S_IRWXO;
    return is_folder ? 0 : ~rights & S_IWOTH;
  };
  // The members of another group may be inside this path's group or outside it.
  if (about.st_gid != group)
    return (mask_of(for_group & for_others) << 3) | mask_of(for_group & for_others);
  return (mask_of(for_group) << 3) | mask_of(for_others);
}

bool Holds(const fs::path& outer, const fs::path& inner) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

}  // namespace

mode_t CurrentUmask() {
  const mode_t current = umask(S_IRWXG | S_IRWXO);
  umask(current);
  return current;
}

std::vector<std::string> PathsOf(std::initializer_list<const Run*> runs) {
  std::vector<std::string> paths;
  for (const Run* run : runs) {
    for (const Source& source : run->sources) {
      paths.insert(paths.end(), {source.file, source.stack_file});
      for (const char* name :
           {"dump.json", "stack.json", "construct.json", kCallsFileName, kStateFileName,
            kTokensFileName, "manifest.json", "dump_tensor_data"}) {
        paths.push_back(fs::path(source.file).replace_filename(name));
      }
    }
  }
  return paths;
}

NarrowedUmask::NarrowedUmask(const std::vector<std::string>& sources, const fs::path& folder)
    : before_(CurrentUmask()) {
  std::error_code error;
  const fs::path place = fs::weakly_canonical(fs::absolute(folder / ".", error), error);
  const gid_t group = GroupOfFilesIn(place);
  mode_t mask = before_;
  for (const std::string& source : sources) {
    // A folder that holds the report too guards it just as well.
    for (fs::path path = fs::canonical(source, error);
         path.has_relative_path() && !Holds(path, place); path = path.parent_path()) {
      mask |= MaskFor(path, group);
    }
  }
  umask(mask);
}

NarrowedUmask::~NarrowedUmask() { umask(before_); }

}  // namespace tensortap::analysis
