#include "tools/analysis/weights/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <string_view>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/text_file.h"
#include "common/formats/json/json_document.h"
#include "common/formats/safetensors/safetensors.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".safetensors";
constexpr std::string_view kIndexEnding = ".safetensors.index.json";

std::set<std::string> FilesEndingIn(const fs::path& folder, std::string_view ending) {
  std::set<std::string> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    // macOS leaves a file "._name" beside each file that it copies to another file system.
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && absl::EndsWithIgnoreCase(name, ending))
      files.insert(entry.path());
  }
  return files;
}

absl::StatusOr<JsonValue> ReadJsonFile(const std::string& path) {
  const absl::StatusOr<std::string> text =
      ReadUserText("The file", path, kMaxSafetensorsHeaderBytes);
  if (!text.ok()) return text.status();
  absl::StatusOr<JsonValue> document = ParseJson(*text);
  if (document.ok()) return document;
  return absl::InvalidArgumentError(absl::StrCat(path, ": ", document.status().message()));
}

absl::StatusOr<std::set<std::string>> ShardsIn(const std::string& index_path) {
  const absl::StatusOr<JsonValue> index = ReadJsonFile(index_path);
  if (!index.ok()) return index.status();
  const auto map = std::ranges::find(index->items, "weight_map", &JsonValue::key);
  if (map == index->items.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat(index_path, " has no \"weight_map\". Save the model again."));
  }
  std::set<std::string> files;
  for (const JsonValue& entry : map->items)
    files.insert(fs::path(index_path).parent_path() / entry.text);
  return files;
}

// Chooses as transformers does, since files of an earlier save may still lie in the folder.
absl::StatusOr<std::set<std::string>> WeightFilesOf(const std::string& path) {
  std::error_code error;
  if (path.ends_with(kIndexEnding)) return ShardsIn(path);
  if (!fs::is_directory(path, error)) return std::set{path};
  std::set<std::string> files = FilesEndingIn(path, kExtension);
  if (const std::string single = fs::path(path) / "model.safetensors"; files.contains(single))
    return std::set{single};
  const std::set<std::string> indexes = FilesEndingIn(path, kIndexEnding);
  if (indexes.size() == 1) return ShardsIn(*indexes.begin());
  if (!files.empty()) {
    // A shard is called "model-00002-of-00005.safetensors".
    const std::string_view stem = absl::StripSuffix(*files.begin(), kExtension);
    const std::size_t mark = stem.rfind("-of-");
    std::size_t count = 0;
    if (mark == std::string_view::npos || !absl::SimpleAtoi(stem.substr(mark + 4), &count) ||
        files.size() >= count)
      return files;
    return absl::InvalidArgumentError(absl::StrCat(path, " has only ", files.size(), " of its ",
                                                   count, " shards. Copy or download it again."));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      path,
      " has its weights only in pytorch_model.bin files. Load the model and save it again with "
      "save_pretrained, which writes safetensors."));
}

absl::Status ReadModelConfig(const fs::path& folder, WeightSet& set) {
  std::error_code error;
  set.has_config = fs::exists(folder / "config.json", error);
  if (!set.has_config) return absl::OkStatus();
  const absl::StatusOr<JsonValue> config = ReadJsonFile(folder / "config.json");
  if (!config.ok()) return config.status();
  const auto tie = std::ranges::find(config->items, "tie_word_embeddings", &JsonValue::key);
  if (tie != config->items.end()) set.tying = tie->text == "true" ? Tying::kTied : Tying::kUntied;
  return absl::OkStatus();
}

}  // namespace

bool IsCheckpoint(const std::string& path) {
  if (absl::EndsWithIgnoreCase(path, kExtension) || path.ends_with(kIndexEnding)) return true;
  const bool has_weights = !FilesEndingIn(path, kExtension).empty() ||
                           !FilesEndingIn(path, kIndexEnding).empty() ||
                           !FilesEndingIn(path, "pytorch_model.bin").empty() ||
                           !FilesEndingIn(path, "pytorch_model.bin.index.json").empty();
  return has_weights && !Run::Find(path).ok();
}

absl::StatusOr<WeightSet> ListCheckpoint(const std::string& path) {
  const absl::StatusOr<std::set<std::string>> files = WeightFilesOf(path);
  if (!files.ok()) return files.status();
  WeightSet set;
  if (absl::Status status = ReadModelConfig(path, set); !status.ok()) return status;
  set.is_adapter = std::ranges::all_of(
      *files, [](const fs::path& file) { return file.filename() == "adapter_model.safetensors"; });
  for (const std::string& file : *files) {
    const absl::StatusOr<std::vector<StoredTensor>> tensors = ListSafetensors(file);
    if (!tensors.ok()) return tensors.status();
    for (const StoredTensor& tensor : *tensors) {
      const auto [entry, is_new] = set.weights.try_emplace(
          tensor.name,
          Weight{tensor.name, tensor.type, tensor.shape, {{file, tensor.offset, tensor.bytes}}});
      if (is_new) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "Both ", entry->second.extents[0].path, " and ", file, " have the tensor ",
          QuoteJson(tensor.name), ". Give the file that you mean, or its index, as the path."));
    }
  }
  if (set.weights.empty())
    return absl::InvalidArgumentError(absl::StrCat(path, " has no tensors. Save the model again."));
  return set;
}

}  // namespace tensortap::analysis
