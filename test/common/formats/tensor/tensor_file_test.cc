#include "common/formats/tensor/tensor_file.h"

#include <fcntl.h>

#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/formats/tensor/npy_header.h"
#include "common/formats/tensor/torch_archive.h"
#include "common/formats/tensor/torch_file.h"
#include "test/daemon/support/scratch_folder.h"

namespace tensortap {
namespace {

constexpr std::int64_t kShape[] = {2, 3};
constexpr float kElements[] = {1, 2, 3, 4, 5, 6};

std::string ElementBytes() { return {reinterpret_cast<const char*>(kElements), sizeof kElements}; }

std::string TorchFileOf(ElementType type, std::span<const std::int64_t> shape,
                        const std::string& elements) {
  TorchArchive archive = TorchArchive::For(type, shape).value();
  archive.Encode({elements, ""});
  return archive.prefix() + elements + archive.Suffix();
}

// Holds some bytes as a file.
struct Saved {
  explicit Saved(std::string_view bytes) { std::ofstream(path) << bytes; }

  [[nodiscard]] std::vector<double> Read() const {
    absl::StatusOr<TensorFile> file = TensorFile::Open(path);
    REQUIRE(file.ok());
    std::vector<double> numbers(16);
    numbers.resize(file->Read(numbers));
    return numbers;
  }

  [[nodiscard]] bool MatchesChecksums() const {
    return TorchFileMatchesChecksums(UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC)));
  }

  ScratchFolder folder;
  std::string path = folder.path() / "tensor";
};

TEST_CASE("A .pt file reads back with the elements that were written") {
  const Saved file(TorchFileOf(ElementType::kFloat32, kShape, ElementBytes()));
  CHECK(file.Read() == std::vector<double>{1, 2, 3, 4, 5, 6});
  CHECK(file.MatchesChecksums());
}

TEST_CASE("A .pt file of any type reads back with its type and its elements in place") {
  for (int number = 1; number <= static_cast<int>(kLastElementType); ++number) {
    const auto type = static_cast<ElementType>(number);
    for (const std::int64_t count : {0, 1, 100'000}) {
      const std::string elements(count * ElementSize(type), 'x');
      const std::string file = TorchFileOf(type, {&count, 1}, elements);
      std::string_view bytes = file;
      const TensorLayout layout = ParseTorchFile(bytes).value();
      CHECK(layout.type == type);
      CHECK(layout.shape == std::vector{count});
      CHECK(bytes == elements);
      CHECK((bytes.data() - file.data()) % 64 == 0);
      CHECK(Saved(file).MatchesChecksums());
    }
  }
}

TEST_CASE("A .pt file with a changed element fails its checksums") {
  std::string bytes = TorchFileOf(ElementType::kFloat32, kShape, ElementBytes());
  bytes[bytes.find(ElementBytes()) + 5] ^= 1;
  CHECK(!Saved(bytes).MatchesChecksums());
}

TEST_CASE("A tensor file that is cut short anywhere is refused") {
  for (const std::string& whole :
       {TorchFileOf(ElementType::kFloat32, kShape, ElementBytes()),
        FormatNpyHeader(ElementType::kFloat32, kShape) + ElementBytes()}) {
    for (std::size_t size = 0; size < whole.size(); size += 7) {
      const Saved file(whole.substr(0, size));
      CHECK(!TensorFile::Open(file.path).ok());
      CHECK(!file.MatchesChecksums());
    }
  }
}

TEST_CASE("A .npy file is read in row-major order, whichever order it is stored in") {
  std::string header = FormatNpyHeader(ElementType::kFloat32, kShape);
  CHECK(Saved(header + ElementBytes()).Read() == std::vector<double>{1, 2, 3, 4, 5, 6});
  header.replace(header.find("False"), 5, "True ");
  CHECK(Saved(header + ElementBytes()).Read() == std::vector<double>{1, 3, 5, 2, 4, 6});
}

TEST_CASE("A big-endian .npy file is refused") {
  std::string header = FormatNpyHeader(ElementType::kFloat32, kShape);
  CHECK(ParseNpyHeader(header).value().element_bytes == ElementBytes().size());
  header[header.find('<')] = '>';
  CHECK(!ParseNpyHeader(header).ok());
}

}  // namespace
}  // namespace tensortap
