#include "common/formats/dump/reader/json_members.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/text_file.h"
#include "common/formats/json/surrogates.h"
#include "common/libc/unique_fd.h"
#include "rapidjson/encodedstream.h"
#include "rapidjson/error/en.h"
#include "rapidjson/stringbuffer.h"
#include "rapidjson/writer.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{256} << 10;
constexpr std::size_t kMaxWideFileBytes = std::size_t{1} << 30;

// NOLINTBEGIN(readability-identifier-naming): RapidJSON's names.
class FileStream {
 public:
  using Ch = char;

  // Gives the bytes of `start`, and then those of the file unless `fd` is -1.
  FileStream(int fd, std::string start, const OnBytes& on_bytes)
      : fd_(fd), on_bytes_(on_bytes), unparsed_(std::move(start)) {
    Refill();
  }

  [[nodiscard]] char Peek() const { return *at_; }
  char Take() {
    const char taken = *at_;
    if (++at_ >= end_) [[unlikely]]
      Refill();
    return taken;
  }
  [[nodiscard]] std::size_t Tell() const { return passed_ + (at_ - chunk_.data()); }
  [[nodiscard]] bool at_end() const { return at_ == end_; }
  [[nodiscard]] int error() const { return error_; }

  // Only parsing in place would call these.
  static char* PutBegin() { return nullptr; }
  static void Put(char) {}
  static std::size_t PutEnd(char*) { return 0; }

 private:
  [[gnu::noinline]] void Refill() {
    passed_ += chunk_.size();
    const std::size_t kept = unparsed_.size();
    unparsed_.resize(kept + kChunkBytes);
    std::size_t filled = kept;
    while (fd_ >= 0 && filled < unparsed_.size()) {
      const ssize_t count = read(fd_, &unparsed_[filled], unparsed_.size() - filled);
      if (count < 0) error_ = errno;
      if (count <= 0) fd_ = -1;
      filled += std::max<ssize_t>(count, 0);
    }
    unparsed_.resize(filled);
    if (on_bytes_) on_bytes_(filled - kept);
    chunk_.clear();
    unparsed_.erase(0, AppendWithoutLoneSurrogates(unparsed_, StrayBytes::kReplace,
                                                   /*more_follows=*/fd_ >= 0, chunk_));
    at_ = chunk_.data();
    end_ = at_ + chunk_.size();
  }

  int fd_;
  const OnBytes& on_bytes_;
  std::string unparsed_;  // These bytes have been read, and come after those of chunk_.
  std::string chunk_;
  const char* at_ = nullptr;
  const char* end_ = nullptr;
  std::size_t passed_ = 0;
  int error_ = 0;
};

// Keeps the parser's recursion off the end of the stack.
struct DepthGuard {
  bool Null() const { return out.Null(); }
  bool Bool(bool value) const { return out.Bool(value); }
  bool Int(int value) const { return out.Int(value); }
  bool Uint(unsigned value) const { return out.Uint(value); }
  bool Int64(std::int64_t value) const { return out.Int64(value); }
  bool Uint64(std::uint64_t value) const { return out.Uint64(value); }
  bool Double(double value) const { return out.Double(value); }
  static bool RawNumber(const char*, unsigned, bool) { return false; }
  bool String(const char* text, unsigned size, bool copy) const {
    return out.String(text, size, copy);
  }
  bool Key(const char* text, unsigned size, bool copy) const { return out.Key(text, size, copy); }
  bool StartObject() { return ++depth <= kMaxNesting && out.StartObject(); }
  bool EndObject(unsigned count) { return --depth >= 0 && out.EndObject(count); }
  bool StartArray() { return ++depth <= kMaxNesting && out.StartArray(); }
  bool EndArray(unsigned count) { return --depth >= 0 && out.EndArray(count); }

  rapidjson::Document& out;
  int depth = 0;
};
// NOLINTEND(readability-identifier-naming)

class MemberReader {
 public:
  explicit MemberReader(FileStream& stream) : stream_(stream) {}

  // `read_value` is given each key, and returns whether it could read the value.
  bool ReadObject(absl::FunctionRef<bool(const std::string&)> read_value) {
    if (!Accept('{')) return Fail("It should be an object in braces.");
    if (Accept('}')) return true;
    std::string key;
    do {
      if (Next() != '"') return Fail("A name in quotes should come here.");
      if (!ReadValue([&](const Json& json) { key = TextOf(json); })) return false;
      if (!Accept(':')) return Fail("A colon should come here.");
      if (!read_value(key)) return false;
    } while (Accept(','));
    return Accept('}') || Fail("A comma or a closing brace should come here.");
  }

  bool ReadValue(absl::FunctionRef<void(const Json&)> visit) {
    constexpr unsigned kFlags = rapidjson::kParseStopWhenDoneFlag | rapidjson::kParseNanAndInfFlag |
                                rapidjson::kParseFullPrecisionFlag;
    const auto parse = [&](rapidjson::Document& document) {
      DepthGuard guard{document};
      return !reader_.Parse<kFlags>(stream_, guard).IsError();
    };
    pool_.Clear();
    rapidjson::Document document(&pool_);
    document.Populate(parse);
    if (reader_.GetParseErrorCode() == rapidjson::kParseErrorTermination) {
      return Fail(absl::StrCat("It nests deeper than the limit of ", kMaxNesting, " levels."));
    }
    if (reader_.HasParseError())
      return Fail(rapidjson::GetParseError_En(reader_.GetParseErrorCode()));
    visit(document);
    return true;
  }

  char Next() {
    rapidjson::SkipWhitespace(stream_);
    return stream_.Peek();
  }

  bool Fail(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  bool Accept(char wanted) { return Next() == wanted && stream_.Take() == wanted; }

  FileStream& stream_;
  rapidjson::Reader reader_;
  std::vector<char> memory_ = std::vector<char>(kChunkBytes);
  rapidjson::MemoryPoolAllocator<> pool_{memory_.data(), memory_.size()};
  std::string problem_;
};

absl::Status Unreadable(const std::string& path, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat("Can't read ", path, ": ", why));
}

// Leaves a UTF-8 file ready to be streamed from its first character, and returns an empty string.
// A file in UTF-16 or UTF-32 is closed instead, and its whole text is returned as UTF-8.
absl::StatusOr<std::string> TakeStart(const std::string& path, UniqueFd& file) {
  char start[4] = {};
  const ssize_t size = pread(file.get(), start, sizeof start, 0);
  if (size < 0) return absl::UnknownError(std::strerror(errno));
  rapidjson::MemoryStream bytes_at_start(start, size);
  const rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(bytes_at_start);
  if (input.GetType() == rapidjson::kUTF8) {
    lseek(file.get(), input.HasBOM() ? 3 : 0, SEEK_SET);
    return "";
  }
  file = UniqueFd();
  const absl::StatusOr<std::string> bytes = ReadSmallFile(path, kMaxWideFileBytes);
  return bytes.ok() ? ToUtf8(*bytes) : bytes;
}

}  // namespace

absl::Status ForEachMember(const std::string& path, const OnBytes& on_bytes, MemberVisitor visit,
                           std::string_view streamed_key, MemberVisitor visit_inner) {
  UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat about = {};
  if (file.get() < 0 || fstat(file.get(), &about) != 0)
    return Unreadable(path, absl::StrCat(std::strerror(errno), "."));
  if (!S_ISREG(about.st_mode)) return Unreadable(path, "it is not a regular file.");
  if (about.st_size == 0) return Unreadable(path, "it is empty. Copy or dump it again.");
  absl::StatusOr<std::string> start = TakeStart(path, file);
  if (!start.ok()) return Unreadable(path, start.status().message());

  FileStream stream(file.get(), *std::move(start), on_bytes);
  MemberReader reader(stream);
  const auto read_inner = [&](const std::string& key) {
    return reader.ReadValue([&](const Json& value) { visit_inner(key, value); });
  };
  bool is_sound = reader.ReadObject([&](const std::string& key) {
    if (streamed_key.empty() || key != streamed_key || reader.Next() != '{') {
      return reader.ReadValue([&](const Json& value) { visit(key, value); });
    }
    visit(key, Json(rapidjson::kObjectType));
    return reader.ReadObject(read_inner);
  });
  if (is_sound && reader.Next() != '\0') is_sound = reader.Fail("More text follows the object.");
  if (stream.error() != 0)
    return Unreadable(path, absl::StrCat(std::strerror(stream.error()), "."));
  if (is_sound) return absl::OkStatus();
  if (stream.at_end()) {
    return Unreadable(path, absl::StrCat("it is truncated, after ", about.st_size,
                                         " bytes. Copy or dump it again."));
  }
  return Unreadable(path, absl::StrCat("it is not a dump's JSON, at byte ", stream.Tell(), ". ",
                                       reader.problem()));
}

absl::Status ForEachMember(const std::string& path, const OnBytes& on_bytes, MemberVisitor visit) {
  return ForEachMember(path, on_bytes, visit, "", visit);
}

std::string Serialised(const Json& json) {
  rapidjson::StringBuffer text;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::UTF8<>,
                    rapidjson::CrtAllocator, rapidjson::kWriteNanAndInfFlag>
      writer(text);
  json.Accept(writer);
  return {text.GetString(), text.GetSize()};
}

}  // namespace tensortap::analysis
