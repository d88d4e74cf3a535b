#include "daemon/output/disk_reserve.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/config/output_limits.h"

namespace tensortap {
namespace {

// The default reserve is a twentieth of the file system, up to these limits.
constexpr std::int64_t kDefaultShare = 20;
constexpr std::int64_t kMaxDefaultBytes = std::int64_t{100} << 30;
constexpr std::int64_t kMaxReservedFiles = 100'000;

// A step needs this many inodes for its folders, JSON files and journal, even if it only says that
// it was cut.
constexpr std::int64_t kFilesOfAStep = 16;

// An allowance is 1/64 of the free room, so 64 writers that don't see each other still fit.
constexpr std::int64_t kAllowanceShare = 64;
constexpr std::int64_t kMaxAllowanceBytes = std::int64_t{64} << 20;

// This stands for no limit, and is small enough that a few such numbers can be added safely.
constexpr std::int64_t kUnlimited = std::int64_t{1} << 56;

std::int64_t Bounded(std::uint64_t count, std::uint64_t unit = 1) {
  unit = std::max<std::uint64_t>(unit, 1);
  return static_cast<std::int64_t>(std::min(count, std::uint64_t{kUnlimited} / unit) * unit);
}

std::int64_t Growth(std::uint64_t from, std::uint64_t to) {
  return to > from ? Bounded(to - from) : 0;
}

std::string SizeText(std::int64_t bytes) {
  const bool is_large = bytes >= std::int64_t{1} << 30;
  return absl::StrFormat("%.1f %s", static_cast<double>(bytes) / (is_large ? 0x1p30 : 0x1p20),
                         is_large ? "GiB" : "MiB");
}

}  // namespace

DiskReserve::Space DiskReserve::SpaceFor(const Demand& demand) const {
  return {.bytes = Bounded(demand.bytes) + Bounded(demand.files, block_bytes_),
          .files = Bounded(demand.files)};
}

bool DiskReserve::Allows(const Folder& root, const Demand& demand) {
  const Space now = SpaceFor(demand);
  const std::int64_t owed = Bounded(demand.later_bytes) + Bounded(demand.journal_bytes);
  step_ = {.bytes = std::min(step_.bytes + now.bytes, kUnlimited),
           .files = step_.files + now.files};
  step_peak_ = {
      .bytes = std::max(step_peak_.bytes, step_.bytes + owed + Bounded(demand.journal_bytes)),
      .files = step_.files};
  allowance_.bytes -= now.bytes;
  allowance_.files -= now.files;
  // Each byte that the journal gains is written twice.
  const std::int64_t growth = (2 * Growth(last_asked_.journal_bytes, demand.journal_bytes)) +
                              Growth(last_asked_.later_bytes, demand.later_bytes);
  if (growth < allowance_.bytes && allowance_.files >= 0) return true;

  // The room is claimed before it is looked for, so of two producers that ask at the same moment,
  // at least one sees the other's claim.
  SharePendingBytes(device_, now.bytes + owed);
  const std::optional<Space> room =
      RoomAfter(root, {.bytes = now.bytes + owed, .files = now.files});
  last_asked_ = demand;
  allowance_ = {};
  if (!room) {
    SharePendingBytes(device_, Bounded(demand.journal_bytes));
    return false;
  }
  allowance_ = {.bytes = std::min(room->bytes / kAllowanceShare, kMaxAllowanceBytes),
                .files = room->files / kAllowanceShare};
  SharePendingBytes(device_, now.bytes + owed + allowance_.bytes);
  return true;
}

bool DiskReserve::Fits(const Folder& root, const Demand& demand) {
  return RoomAfter(root, SpaceFor(demand)).has_value();
}

std::optional<DiskReserve::Space> DiskReserve::RoomAfter(const Folder& root, Space needed) {
  Space room{.bytes = kUnlimited, .files = kUnlimited};
  struct statvfs disk{};
  struct stat folder{};
  if (min_free_bytes_ == 0 || fstat(root.fd(), &folder) != 0) return room;
  // The claims are read first. Bytes that another producer writes meanwhile then count twice,
  // instead of being missed.
  const std::int64_t claimed_by_others = SharePendingBytes(folder.st_dev, pending_bytes_);
  if (fstatvfs(root.fd(), &disk) != 0) return room;
  // A network file system may give the size of its transfers here.
  block_bytes_ = std::clamp<std::int64_t>(Bounded(disk.f_frsize), 4 << 10, 64 << 10);

  // File systems in front of object stores report no size, and many report no inodes.
  if (disk.f_blocks != 0) {
    const std::int64_t free = Bounded(disk.f_bavail, disk.f_frsize);
    const std::int64_t reserve =
        min_free_bytes_
            ? Bounded(*min_free_bytes_)
            : std::min(Bounded(disk.f_blocks, disk.f_frsize) / kDefaultShare, kMaxDefaultBytes);
    room.bytes = free - reserve - claimed_by_others - needed.bytes - (kFilesOfAStep * block_bytes_);
    if (room.bytes < 0) {
      shortage_ = absl::StrCat("the dump would leave less than the reserve of ", SizeText(reserve),
                               " free on the file system of ", root.path(), ", which has ",
                               SizeText(free), " left");
      return std::nullopt;
    }
  }
  if (disk.f_files != 0 && disk.f_favail != 0) {
    const std::int64_t reserve = std::min(Bounded(disk.f_files) / kDefaultShare, kMaxReservedFiles);
    room.files = Bounded(disk.f_favail) - reserve - needed.files - kFilesOfAStep;
    if (room.files < 0) {
      shortage_ = absl::StrCat("the dump would leave less than the reserve of ", reserve,
                               " inodes free on the file system of ", root.path(), ", which has ",
                               disk.f_favail, " left");
      return std::nullopt;
    }
  }
  return room;
}

std::int64_t DiskReserve::SharePendingBytes(dev_t device, std::int64_t bytes) {
  struct PendingBytes {
    std::mutex mutex;
    std::map<dev_t, std::int64_t> bytes;
  };
  static auto* const kPending = new PendingBytes;
  const std::lock_guard lock(kPending->mutex);
  kPending->bytes[device_] -= pending_bytes_;
  device_ = device;
  pending_bytes_ = bytes;
  return (kPending->bytes[device_] += bytes) - bytes;
}

void DiskReserve::EndStep(bool is_written) {
  if (is_cut_) {
    is_shortage_noted_ |= is_written;
    step_peak_ = {.bytes = std::max(step_peak_.bytes, last_step_peak_.bytes),
                  .files = std::max(step_peak_.files, last_step_peak_.files)};
  }
  last_step_peak_ = step_peak_;
  step_ = step_peak_ = allowance_ = {};
  is_cut_ = false;
  SharePendingBytes(device_, 0);
}

bool DiskReserve::IsStillShort(const Folder& root) {
  is_shortage_noted_ = is_shortage_noted_ && !RoomAfter(root, {.bytes = 2 * last_step_peak_.bytes,
                                                               .files = 2 * last_step_peak_.files});
  return is_shortage_noted_;
}

Gap DiskReserve::gap() const {
  return {.reason = kGapLowDiskSpace,
          .detail = absl::StrCat("Recording stopped here, because ", shortage_,
                                 ". Other steps are left out until there is room again.")};
}

std::string DiskReserve::Notice() const {
  return absl::StrCat("Recording has stopped, because ", shortage_,
                      ". Training goes on, and steps are recorded whenever there is room again. "
                      "Free some space, choose another dump path, or set a smaller reserve with ",
                      kMinFreeVariable, " or --min-free.");
}

}  // namespace tensortap
