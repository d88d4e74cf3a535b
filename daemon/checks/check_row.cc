#include "daemon/checks/check_row.h"

#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tensortap {
namespace {

double AsReal(ElementType type, Extreme extreme) {
  if (IsSignedInteger(type)) return static_cast<double>(extreme.signed_integer);
  const bool is_unsigned = IsUnsignedInteger(type) || type == ElementType::kBool;
  return is_unsigned ? static_cast<double>(extreme.unsigned_integer) : extreme.real;
}

}  // namespace

std::string ShapeText(const MeasuredTensor& tensor) {
  return absl::StrCat("[", absl::StrJoin(tensor.shape, ", "), "]");
}

CheckRow::CheckRow(std::string_view record, const DefinitionTable& definitions,
                   const DeviceQueue& device)
    : reader_(record), definitions_(definitions), device_(device) {
  if (!reader_.Skip(ValueTag::kObject)) return;
  while (reader_.Skip(ValueTag::kText)) ReadValue(fields_[reader_.ReadText()]);
}

std::string_view CheckRow::Text(std::string_view key) const { return Find(key).text; }

double CheckRow::Number(std::string_view key, double usual) const {
  const std::vector<double> numbers = Numbers(key);
  return numbers.empty() ? usual : numbers.front();
}

std::int64_t CheckRow::Integer(std::string_view key) const {
  const double number = Number(key);
  return std::abs(number) < 0x1p62 ? static_cast<std::int64_t>(number) : 0;
}

std::vector<double> CheckRow::Numbers(std::string_view key) const {
  const Field& field = Find(key);
  std::vector<double> numbers = field.numbers;
  for (const MeasuredTensor& tensor : field.tensors) numbers.push_back(tensor.max);
  return numbers;
}

const MeasuredTensor& CheckRow::Tensor(std::string_view key) const {
  static const MeasuredTensor* const kAbsent = new MeasuredTensor;
  const std::vector<MeasuredTensor>& tensors = Tensors(key);
  return tensors.empty() ? *kAbsent : tensors.front();
}

const std::vector<MeasuredTensor>& CheckRow::Tensors(std::string_view key) const {
  return Find(key).tensors;
}

const CheckRow::Field& CheckRow::Find(std::string_view key) const {
  static const Field* const kAbsent = new Field;
  const auto found = fields_.find(key);
  return found == fields_.end() ? *kAbsent : found->second;
}

void CheckRow::ReadValue(Field& field) {
  switch (const auto tag = reader_.Read<ValueTag>()) {
    case ValueTag::kFalse:
    case ValueTag::kTrue:
      field.numbers.push_back(tag == ValueTag::kTrue ? 1 : 0);
      break;
    case ValueTag::kInteger:
      field.numbers.push_back(static_cast<double>(reader_.Read<std::int64_t>()));
      break;
    case ValueTag::kReal:
      field.numbers.push_back(reader_.Read<double>());
      break;
    case ValueTag::kText:
    case ValueTag::kBigInteger:
      field.text = reader_.ReadText();
      break;
    case ValueTag::kList:
    case ValueTag::kObject:
      while (!reader_.empty() && !reader_.Skip(ValueTag::kEnd)) ReadValue(field);
      break;
    case ValueTag::kTyped:
      reader_.ReadText();
      ReadValue(field);
      break;
    case ValueTag::kTensor:
      ReadTensor(field);
      break;
    default:
      break;
  }
}

void CheckRow::ReadTensor(Field& field) {
  const auto head = reader_.Read<TensorHead>();
  MeasuredTensor tensor;
  tensor.checksum = head.checksum;
  tensor.payload = head.payload;
  tensor.dtype = definitions_.names().text(head.dtype_name);
  tensor.shape.resize(head.rank);
  for (std::int64_t& size : tensor.shape) size = reader_.Read<std::int64_t>();

  std::optional<Statistics> statistics;
  if (head.state == StatisticsState::kPresent) statistics = reader_.Read<Statistics>();
  if (head.state == StatisticsState::kOnDevice) {
    if (const DeviceResult* result = device_.Find(reader_.Read<std::uint64_t>())) {
      statistics = result->statistics;
      tensor.checksum = result->checksum;
    }
    has_lost_statistics_ |= !statistics;
  }
  if (statistics) {
    tensor.has_statistics = true;
    tensor.max = AsReal(head.element_type, statistics->max);
    tensor.min = AsReal(head.element_type, statistics->min);
    tensor.mean = statistics->mean;
    tensor.norm = statistics->norm;
    tensor.nans = static_cast<double>(statistics->nan_count);
  }
  field.tensors.push_back(std::move(tensor));
  reader_.Take(head.producers * sizeof(TensorProducer));
  if (Field details; (head.flags & kTensorHasDetails) != 0) ReadValue(details);
}

}  // namespace tensortap
