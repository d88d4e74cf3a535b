#include "daemon/calls/value_writer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/formats/dump/tensor_text.h"
#include "common/formats/json/json_text.h"
#include "proto/abi/lack_kinds.h"

namespace tensortap {
namespace {

// At most this much of a key goes into a file's name, which bounds the work for each tensor below
// it.
constexpr std::size_t kMaxPathKeyBytes = 256;

// A tensor's details may not use these keys. msprobe's readers would take any "md5" for their own,
// and the other keys would appear twice.
bool IsReservedDetail(std::string_view key) {
  return key == "md5" || key == "nan" || key == "inf" || key == "zeros" || key == "sketch" ||
         key == "order" || key == "lost" || key == "earlier" || key == "raw_crc32" ||
         key == "overflow" || key == "checksum" || key == "from" || key == "view" ||
         key == "unwritten";
}

char* PutChecksum(std::optional<std::uint32_t> checksum, char* at) {
  if (!checksum) return Put(R"("md5":null,)", at);
  return Put(absl::StrCat(R"("md5":")", absl::Hex(*checksum, absl::kZeroPad8), "\","), at);
}

// As in msprobe, a tensor without axes gives its own value in place of an XOR.
char* PutXor(const TensorHead& head, const Statistics* statistics, std::uint64_t sum, char* at) {
  if (statistics == nullptr) return PutChecksum(std::nullopt, at);
  std::string text = R"("md5":)";
  if (head.rank == 0 && IsFloatingPoint(head.element_type)) {
    AppendReal(statistics->max.real, text);
  } else {
    if (head.rank == 0 && !IsComplex(head.element_type)) sum = statistics->max.unsigned_integer;
    absl::StrAppend(&text, "\"0x", absl::Hex(sum, absl::kZeroPad16), "\"");
  }
  return Put(",", Put(text, at));
}

std::uint32_t RawChecksumOf(const DeviceResult* result) {
  return result == nullptr ? 0 : result->raw_checksum;
}

char* PutRawChecksum(std::uint32_t checksum, char* at) {
  if (checksum == 0) return at;
  return Put(absl::StrCat(R"("raw_crc32":")", absl::Hex(checksum, absl::kZeroPad8), "\","), at);
}

char* PutRequiresGrad(const TensorHead& head, char* at) {
  if ((head.flags & kTensorHasGradFlag) == 0) return at;
  return (head.flags & kTensorRequiresGrad) != 0 ? Put(R"("requires_grad":true,)", at)
                                                 : Put(R"("requires_grad":false,)", at);
}

std::uint64_t Joined(std::uint32_t low, std::uint32_t high) {
  return (std::uint64_t{high} << 32) | low;
}

char* PutWeightChecksum(std::uint64_t checksum, char* at) {
  return Put(absl::StrCat(R"("checksum":")", absl::Hex(checksum, absl::kZeroPad16), "\","), at);
}

}  // namespace

void ValueFindings::Note(const TensorHead& head, const Statistics& statistics) {
  has_statistics = true;
  // Fresh memory may hold anything. A real NaN in it is counted at the call that wrote it.
  if ((head.flags & kTensorIsUnwritten) != 0) return;
  has_infinite_scalar |= head.rank == 0 && statistics.inf_count != 0;
  has_nan |= statistics.nan_count != 0;
  has_non_finite |= statistics.nan_count != 0 || statistics.inf_count != 0;
  has_positive_infinity |=
      statistics.inf_count != 0 && statistics.max.real > 0 && std::isinf(statistics.max.real);
  has_positive_infinity |= HasSaturated(statistics) && statistics.max.real >= -statistics.min.real;
  has_scaled_type |= head.element_type == ElementType::kFloat16;
  NoteNorm(head.element_type, head.rank != 0, statistics.norm);
}

void ValueFindings::NoteNorm(ElementType type, bool has_axes, double norm) {
  // A scalar is mostly the loss or its gradient of 1, which would hide all smaller norms.
  if ((IsFloatingPoint(type) || IsComplex(type)) && has_axes && std::isfinite(norm)) {
    largest_norm = std::max(largest_norm, norm);
  }
}

void ValueWriter::Append(ByteReader& reader, const ValueOptions& options, ValueFindings& findings,
                         std::string& out) {
  const std::size_t start = out.size();
  const std::size_t earlier_files = findings.files.size();
  reader_ = &reader;
  findings_ = &findings;
  out_ = &out;
  out_limit_ = start + kMaxValueTextBytes;
  options_ = options;
  weight_.reset();
  if (saves_tensors()) namer_.BeginValue(options.file_stem);
  Value();
  if (!is_oversized()) return;
  out.resize(start);
  out += "null";
  out.shrink_to_fit();
  findings.files.resize(earlier_files);
  findings.has_oversized_value = true;
  reader = ByteReader({});
}

void ValueWriter::Value() {
  std::string& out = *out_;
  switch (reader_->Read<ValueTag>()) {
    case ValueTag::kFalse:
      out += "false";
      break;
    case ValueTag::kTrue:
      out += "true";
      break;
    case ValueTag::kInteger:
      AppendInteger(reader_->Read<std::int64_t>(), out);
      break;
    case ValueTag::kBigInteger:
      out += reader_->ReadText();
      break;
    case ValueTag::kReal: {
      const auto number = reader_->Read<double>();
      findings_->has_non_finite_number |= !std::isfinite(number);
      AppendReal(number, out);
      break;
    }
    case ValueTag::kText:
      AppendQuoted(reader_->ReadText(), out);
      break;
    case ValueTag::kList:
      List();
      break;
    case ValueTag::kObject:
      out += '{';
      Members();
      CloseWith('}', out);
      break;
    case ValueTag::kTyped:
      out += R"({"type":)";
      AppendQuoted(reader_->ReadText(), out);
      out += R"(,"value":)";
      Value();
      out += '}';
      break;
    case ValueTag::kTensor:
      Tensor();
      break;
    default:
      out += "null";
  }
}

void ValueWriter::List() {
  const std::size_t path_size = path_.size();
  *out_ += '[';
  for (std::size_t index = 0; !is_oversized() && !reader_->Skip(ValueTag::kEnd); ++index) {
    if (saves_tensors()) absl::StrAppend(&path_, ".", index);
    Value();
    path_.resize(path_size);
    *out_ += ',';
  }
  CloseWith(']', *out_);
}

void ValueWriter::Members() {
  const std::size_t path_size = path_.size();
  while (!is_oversized() && reader_->Read<ValueTag>() == ValueTag::kText) {
    const std::string_view key = reader_->ReadText();
    const std::size_t start = out_->size();
    AppendQuoted(key, *out_);
    *out_ += ':';
    if (saves_tensors()) absl::StrAppend(&path_, ".", key.substr(0, kMaxPathKeyBytes));
    Value();
    path_.resize(path_size);
    *out_ += ',';
    if (in_details_ && IsReservedDetail(key) && !is_oversized()) out_->resize(start);
  }
}

void ValueWriter::Tensor() {
  const auto head = reader_->Read<TensorHead>();
  char* at = PutTypeAndShape(head);

  Statistics present;
  const Statistics* statistics = nullptr;
  std::optional<std::uint32_t> checksum = head.checksum;
  std::uint32_t raw_checksum = head.raw_checksum;
  if (head.state == StatisticsState::kPresent) {
    present = reader_->Read<Statistics>();
    statistics = &present;
  } else if (head.state == StatisticsState::kOnDevice) {
    const DeviceResult* result = device_.Find(reader_->Read<std::uint64_t>());
    raw_checksum = RawChecksumOf(result);
    if (result == nullptr) {
      checksum.reset();
      ++findings_->lost_statistics;
    } else {
      statistics = &result->statistics;
      checksum = result->checksum;
    }
  }
  if (statistics != nullptr) findings_->Note(head, *statistics);

  at = PutClassicStatistics(head, statistics, at, dialect_);
  at = PutRequiresGrad(head, at);
  const bool is_weight = (head.flags & kTensorIsWeight) != 0;
  const bool has_checksum = (head.flags & kTensorHasChecksum) != 0 && !is_weight;
  if (has_checksum && checksums_are_xor_) {
    at = PutXor(head, statistics, Joined(checksum.value_or(0), std::exchange(raw_checksum, 0)), at);
  } else if (has_checksum) {
    at = PutChecksum(checksum, at);
  }
  std::string& out = *out_;
  if (head.payload != 0 && saves_tensors()) {
    out.append(tensor_text_.data(), std::exchange(at, tensor_text_.data()) - tensor_text_.data());
    findings_->files.push_back(
        {.payload = head.payload, .name = namer_.Name(path_, dialect_.saves_npy ? ".npy" : ".pt")});
    absl::StrAppend(&out, R"("data_name":)", Quoted(findings_->files.back().name), ",");
  }
  const std::size_t extension_start = out.size() + (at - tensor_text_.data());
  at = Put(R"("tensortap":{)", at);
  if (!is_weight) {
    at = PutRawChecksum(raw_checksum, at);
  } else if (statistics != nullptr) {
    weight_ = {.statistics = *statistics, .checksum = Joined(checksum.value_or(0), raw_checksum)};
    at = PutWeightChecksum(weight_->checksum, at);
  }
  if (statistics != nullptr) {
    at = PutExtraStatistics(*statistics, at);
  } else if (head.state == StatisticsState::kOnDevice) {
    at = Put(R"("lost":true,)", at);
  }
  out.append(tensor_text_.data(), at - tensor_text_.data());
  EndExtension(head, extension_start);
  if (head.state == StatisticsState::kNone && (head.flags & kTensorIsArray) == 0) {
    const std::string_view extension = std::string_view(out).substr(extension_start);
    if (MentionsAny(extension, {R"("reason":)"}) && !HoldsNoValues(extension)) {
      ++findings_->unread_tensors;
    }
  }
  CloseWith('}', out);
}

// Makes room in tensor_text_ for all but the rarer members.
char* ValueWriter::PutTypeAndShape(const TensorHead& head) {
  const std::string& type = definitions_.escaped_name(head.type_name);
  const std::string& dtype = definitions_.escaped_name(head.dtype_name);
  const std::size_t room =
      type.size() + dtype.size() + (head.rank * kMaxNumberBytes) + (3 * kMaxStatisticsBytes);
  if (tensor_text_.size() < room) tensor_text_.resize(room);

  char* at = Put(type, Put(R"({"type":")", tensor_text_.data()));
  at = Put(dtype, Put(R"(","dtype":")", at));
  at = Put(R"(","shape":[)", at);
  for (int axis = 0; axis < head.rank; ++axis) {
    if (axis != 0) at = Put(",", at);
    at = PutInteger(reader_->Read<std::int64_t>(), at);
  }
  return Put("],", at);
}

void ValueWriter::Producers(const TensorHead& head) {
  if (head.producers == 0) return;
  std::string& out = *out_;
  out += R"("from":[)";
  for (int count = 0; count < head.producers && !is_oversized(); ++count) {
    const auto producer = reader_->Read<TensorProducer>();
    out += '[';
    definitions_.AppendQuotedCallName(producer.call, producer.direction, out);
    out += ',';
    if (producer.result == kUnknownResult) {
      out += "null";
    } else {
      AppendInteger(std::uint64_t{producer.result}, out);
    }
    out += "],";
  }
  CloseWith(']', out);
  out += ',';
}

void ValueWriter::EndExtension(const TensorHead& head, std::size_t start) {
  std::string& out = *out_;
  Producers(head);
  if ((head.flags & kTensorIsView) != 0) out += R"("view":true,)";
  if ((head.flags & kTensorIsUnwritten) != 0) out += R"("unwritten":true,)";
  if (options_.order) absl::StrAppend(&out, R"("order":)", *options_.order, ",");
  if (options_.earlier.count != 0) {
    absl::StrAppend(&out, R"("earlier":{"passes":)", options_.earlier.count, R"(,"non_finite":)",
                    options_.earlier.non_finite, "},");
  }
  if ((head.flags & kTensorHasDetails) != 0) {
    reader_->Skip(ValueTag::kObject);
    in_details_ = true;
    Members();
    in_details_ = false;
  }
  if (out.back() == '{' && !is_oversized()) {
    out.resize(start);
  } else {
    CloseWith('}', out);
    out += ',';
  }
}

}  // namespace tensortap
