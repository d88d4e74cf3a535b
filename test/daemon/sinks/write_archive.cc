// write_archive PATH ELEMENT_TYPE [SIZE...]: writes a tensor file for test_torch_archive.py. The
// elements begin with standard input and go on as zeros, which take no room on the disk.
#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/journal/file_io.h"
#include "daemon/sinks/torch_archive.h"

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  std::vector<std::int64_t> shape;
  for (int i = 3; i < argc; ++i) shape.push_back(std::stoll(argv[i]));
  const std::optional<tensortap::TorchArchive> archive =
      tensortap::TorchArchive::For(static_cast<tensortap::ElementType>(std::stoi(argv[2])), shape);
  if (!archive) return 1;

  const std::string given(std::istreambuf_iterator<char>(std::cin), {});
  std::uint32_t crc = tensortap::Crc32(given);
  const std::string zeros(1 << 20, '\0');
  for (std::uint64_t at = given.size(); at < archive->element_bytes(); at += zeros.size()) {
    crc = tensortap::Crc32(std::string_view(zeros).substr(0, archive->element_bytes() - at), crc);
  }
  std::ofstream file(argv[1], std::ios::binary);
  file << archive->prefix() << given;
  file.seekp(static_cast<std::streamoff>(archive->prefix().size() + archive->element_bytes()));
  file << archive->Suffix(crc);
  return file.flush() ? 0 : 1;
}
