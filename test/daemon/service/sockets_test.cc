#include <sys/stat.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "common/host/enclosure.h"
#include "common/net/socket_paths.h"
#include "common/net/unix_socket.h"
#include "daemon/service/socket_claim.h"
#include "test/daemon/service/scratch_folder.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

constexpr std::chrono::milliseconds kNoPatience(0);

std::string DefaultDirectory(const ScratchFolder& root) {
  unsetenv(kSocketVariable);
  return root.path() + "/tensortap-" + std::to_string(geteuid());
}

std::string Complaint(const std::string& chosen, const ScratchFolder& root) {
  return std::string(SocketPaths::Locate(chosen, root.path()).status().message());
}

TEST_CASE("A flag beats the variable, which beats the default") {
  const ScratchFolder root;
  const std::string directory = DefaultDirectory(root);
  CHECK(SocketPaths::Locate("", root.path())->rpc() == directory + "/daemon.sock");
  setenv(kSocketVariable, (root.path() + "/variable").c_str(), 1);
  CHECK(SocketPaths::Locate("", root.path())->rpc() == root.path() + "/variable");
  CHECK(SocketPaths::Locate("flag", root.path())->rpc() == (fs::current_path() / "flag").string());
}

TEST_CASE("The default directory is made private, and refused if it is not") {
  const ScratchFolder root;
  const std::string directory = DefaultDirectory(root);
  const SocketPaths paths = *SocketPaths::Locate("", root.path());
  REQUIRE(paths.CreateDirectory().ok());
  CHECK(fs::status(directory).permissions() == fs::perms::owner_all);

  chmod(directory.c_str(), 0755);
  CHECK_THAT(Complaint("", root), ContainsSubstring("mode 755"));
  CHECK_FALSE(paths.CreateDirectory().ok());

  chmod(directory.c_str(), 0700);
  if (geteuid() == 0 && chown(directory.c_str(), 12345, 12345) == 0) {
    CHECK_THAT(Complaint("", root), ContainsSubstring("belongs to user 12345"));
  }

  fs::remove(directory);
  fs::create_directory_symlink(root.path(), directory);
  CHECK_THAT(Complaint("", root), ContainsSubstring("is not a directory"));
}

TEST_CASE("A socket's path may be far longer than an address, but not its last part") {
  const ScratchFolder root;
  const std::string path = root.path() + "/" + std::string(200, 'd') + "/" + std::string(75, 's');
  const SocketPaths paths = *SocketPaths::Locate(path);
  const auto claim = SocketClaim::Take(paths, kNoPatience);
  REQUIRE(claim.ok());
  CHECK(ConnectTo(paths.ring()).ok());
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK_THAT(Complaint(path + "s", root), ContainsSubstring("limit of 75 bytes"));
}

TEST_CASE("One claim holds a socket at a time, even if its lock's file is removed") {
  const ScratchFolder root;
  const SocketPaths paths = *SocketPaths::Locate(root.path() + "/s");
  auto first = SocketClaim::Take(paths, kNoPatience);
  REQUIRE(first.ok());
  CHECK(absl::IsAlreadyExists(SocketClaim::Take(paths, kNoPatience).status()));
  fs::remove(paths.daemon_lock());
  CHECK(absl::IsAlreadyExists(SocketClaim::Take(paths, kNoPatience).status()));
  CHECK(ConnectTo(paths.rpc()).ok());

  first->reset();
  CHECK_FALSE(fs::exists(paths.rpc()));
  CHECK_FALSE(fs::exists(paths.ring()));
  CHECK(SocketClaim::Take(paths, kNoPatience).ok());
}

TEST_CASE("A stale socket is replaced, but another file never is") {
  const ScratchFolder root;
  const SocketPaths paths = *SocketPaths::Locate(root.path() + "/s");
  REQUIRE(ListenAt(paths.rpc()).ok());
  CHECK(absl::IsNotFound(ConnectTo(paths.rpc()).status()));
  CHECK(SocketClaim::Take(paths, kNoPatience).ok());

  std::ofstream(paths.ring()) << "notes";
  CHECK_FALSE(SocketClaim::Take(paths, kNoPatience).ok());
  CHECK(fs::file_size(paths.ring()) == 5);
  CHECK_THAT(Complaint(paths.ring(), root), ContainsSubstring("is not a socket"));
}

TEST_CASE("Daemons beside a socket are found while they run, however long its name is") {
  for (const std::string& name : {std::string("s"), std::string(75, 's')}) {
    const ScratchFolder root;
    const SocketPaths paths = *SocketPaths::Locate(root.path() + "/" + name);
    const SocketPaths beside = paths.Beside("0123abcd");
    REQUIRE(SocketPaths::Locate(beside.rpc()).ok());
    REQUIRE(ListenAt(paths.Beside("ffffffff").rpc()).ok());  // Its daemon has died.
    CHECK(paths.Preferred("0123abcd").rpc() == paths.rpc());

    const auto first = SocketClaim::Take(paths, kNoPatience);
    const auto second = SocketClaim::Take(beside, kNoPatience);
    CHECK(paths.FindRunning() == std::vector{paths.rpc(), beside.rpc()});
    CHECK(paths.Preferred("0123abcd").rpc() == beside.rpc());
  }
}

TEST_CASE("The tasks of a Slurm step share an enclosure, but steps and jobs don't") {
  const std::string step = "0::/system.slice/slurmstepd.scope/job_7/step_0/user";
  CHECK(WithoutSlurmTasks(step + "/task_3\n1:cpu:/task_a\n") == step + "\n1:cpu:/task_a\n");
}

}  // namespace
}  // namespace tensortap
