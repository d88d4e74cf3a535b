#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "test/ascend/hosts/host.h"
#include "test/ascend/sim/hex.h"

namespace {

using Words = std::vector<std::string>;

const HostFunctions& Functions() {
  static const HostFunctions functions = FindHostFunctions();
  return functions;
}

template <typename Function>
Function Found(Function function) {
  if (!function) throw std::runtime_error("the host can't find that function");
  return function;
}

// What the host's own callback does, and what it has seen.
struct Listener {
  std::atomic<int> result = 0;
  std::atomic<bool> finalizes = false;
  std::mutex mutex;
  std::string chunks;
  const acldumpChunk* last_chunk = nullptr;
};

Listener& TheListener() {
  static auto* const listener = new Listener;  // Chunks may come during exit.
  return *listener;
}

int32_t Listen(const acldumpChunk* chunk, int32_t length) {
  Listener& listener = TheListener();
  if (listener.finalizes) Functions().finalize_dump();
  const std::lock_guard lock(listener.mutex);
  listener.last_chunk = chunk;
  listener.chunks += listener.chunks.empty() ? "[\"" : ",[\"";
  listener.chunks += aclsim::ToHex(chunk->fileName) + "\",\"" +
                     aclsim::ToHex({reinterpret_cast<const char*>(chunk->dataBuf), chunk->bufLen}) +
                     "\"";
  for (const int64_t number : std::initializer_list<int64_t>{
           chunk->isLastChunk, chunk->offset, chunk->flag, length, syscall(SYS_gettid)}) {
    listener.chunks += "," + std::to_string(number);
  }
  listener.chunks += "]";
  return listener.result;
}

Words Split(std::string_view line) {
  Words words;
  for (size_t start = 0; start <= line.size(); start += words.back().size() + 1) {
    words.emplace_back(line.substr(start, line.find('\t', start) - start));
  }
  return words;
}

// The words are: call, library, function, and arguments that start with i or s for their type.
int64_t CallByName(const Words& words) {
  const std::string& library = words.at(1);
  void* handle = Found(dlopen(library.empty() ? nullptr : library.c_str(), RTLD_NOW));
  std::array<int64_t, 6> arguments{};
  for (size_t i = 3; i < words.size(); ++i) {
    const char* text = words[i].c_str() + 1;
    arguments.at(i - 3) = words[i][0] == 'i' ? std::stoll(text) : reinterpret_cast<int64_t>(text);
  }
  using Function = int64_t (*)(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t);
  return std::apply(reinterpret_cast<Function>(Found(dlsym(handle, words.at(2).c_str()))),
                    arguments);
}

int BeginStep(const Words& words) {
  std::vector<const char*> names;
  for (size_t i = 3; i < words.size(); ++i) names.push_back(words[i].c_str());
  return Found(Functions().begin_step)(std::stoi(words.at(1)), std::stoi(words.at(2)), names.data(),
                                       static_cast<int>(names.size()));
}

int64_t RunForNumber(const Words& words) {
  const HostFunctions& acl = Functions();
  const std::string& command = words[0];
  const char* path = words.size() > 1 ? words[1].c_str() : nullptr;
  if (command == "init") return Found(acl.init)(path);
  if (command == "finalize") return Found(acl.finalize)();
  if (command == "init_dump") return Found(acl.init_dump)();
  if (command == "set_dump") return Found(acl.set_dump)(path);
  if (command == "finalize_dump") return Found(acl.finalize_dump)();
  if (command == "set_device") return Found(acl.set_device)(std::stoi(words.at(1)));
  if (command == "synchronize") return Found(acl.synchronize)();
  if (command == "begin_step") return BeginStep(words);
  if (command == "end_step") return Found(acl.end_step)();
  if (command == "call") return CallByName(words);
  if (command == "register_callback") {
    TheListener().result = std::stoi(words.at(1));
    TheListener().finalizes = std::stoi(words.at(2));
    return Found(acl.register_callback)(Listen, 0);
  }
  if (command == "unregister_callback") {
    Found(acl.unregister_callback)();
    return 0;
  }
  if (command == "last_chunk_byte") return Found(TheListener().last_chunk)->dataBuf[0];
  if (command == "pid") return getpid();
  throw std::invalid_argument("there is no such command");
}

std::string Run(const Words& words) {
  if (words[0] == "request") {
    return Found(Functions().request)(words.at(1).c_str(), words.at(2).c_str());
  }
  if (words[0] == "chunks") {
    const std::lock_guard lock(TheListener().mutex);
    return "[" + std::exchange(TheListener().chunks, "") + "]";
  }
  return std::to_string(RunForNumber(words));
}

}  // namespace

const char* HostCommand(const char* line) {
  thread_local std::string answer;
  try {
    answer = Run(Split(line));
  } catch (const std::exception& error) {
    answer = std::string(R"({"error": ")") + error.what() + "\"}";
  }
  return answer.c_str();
}
