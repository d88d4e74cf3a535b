/* Preloaded, it makes every file system look small, for machines on which a test can't mount one.
 *
 *   DISK_FOLDER   What is in this folder counts as used.
 *   DISK_BLOCKS   The size, in blocks of 4 KiB.
 *   DISK_INODES   The number of inodes. */
#define _GNU_SOURCE /* NOLINT */

#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name) */
static _Thread_local unsigned long used_blocks;
static _Thread_local unsigned long used_inodes;

static int Count(const char* path, const struct stat* info, int kind, struct FTW* place) {
  (void)path;
  (void)place;
  ++used_inodes;
  if (kind == FTW_F) used_blocks += (info->st_size + 4095) / 4096;
  return 0;
}

static const char* Setting(const char* name) {
  const char* value = getenv(name);
  return value == NULL ? "" : value;
}

int fstatvfs(int file, struct statvfs* disk) {
  (void)file;
  used_blocks = used_inodes = 0;
  nftw(Setting("DISK_FOLDER"), Count, 8, FTW_PHYS);
  const unsigned long blocks = strtoul(Setting("DISK_BLOCKS"), NULL, 10);
  const unsigned long inodes = strtoul(Setting("DISK_INODES"), NULL, 10);
  *disk = (struct statvfs){.f_frsize = 4096,
                           .f_blocks = blocks,
                           .f_bavail = blocks > used_blocks ? blocks - used_blocks : 0,
                           .f_files = inodes,
                           .f_favail = inodes > used_inodes ? inodes - used_inodes : 0};
  return 0;
}
/* NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name) */
