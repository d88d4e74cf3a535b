// Keeps a finished step's journal file for the next step to overwrite. Writing over pages that are
// already cached is several times cheaper than getting new ones and freeing the old.
//
// Ownership: destruction removes the file.
#ifndef TENSORTAP_COMMON_FORMATS_JOURNAL_SPARE_JOURNAL_H_
#define TENSORTAP_COMMON_FORMATS_JOURNAL_SPARE_JOURNAL_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "common/files/folder.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

inline constexpr std::string_view kSparePrefix = ".tensortap-spare-";
// Takes the place of a spare's first byte, so that it can't pass for the next step's journal before
// that step has written to it.
inline constexpr std::string_view kSpareMark = "-";

class SpareJournal {
 public:
  // Deletes the spare journals that daemons left in `root` when they died.
  static void RemoveAbandoned(const Folder& root);

  // Renames the file `journal` in `root`. Returns null if that fails. `salt` is for the next
  // journal, and must differ from that of each journal that the file has held.
  static std::unique_ptr<SpareJournal> SetAside(const Folder& root, const std::string& journal,
                                                UniqueFd file, std::uint32_t salt);

  SpareJournal(Folder root, std::string name, UniqueFd file, std::uint32_t salt);
  SpareJournal(const SpareJournal&) = delete;
  SpareJournal& operator=(const SpareJournal&) = delete;
  ~SpareJournal() { root_.RemoveFile(name_); }

  // Makes the spare the journal file of `step`. The result is invalid if that fails.
  UniqueFd MoveTo(const Folder& step);

  [[nodiscard]] std::uint32_t salt() const { return salt_; }

 private:
  Folder root_;
  std::string name_;
  UniqueFd file_;
  std::uint32_t salt_;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_JOURNAL_SPARE_JOURNAL_H_
