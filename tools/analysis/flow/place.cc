#include "tools/analysis/flow/place.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace tensortap::analysis {
namespace {

bool IsFrameworks(std::string_view file) {
  for (const std::string_view package : {"torch", "torch_npu", "mindspore", "tensortap"}) {
    if (absl::StrContains(file, absl::StrCat("-packages/", package, "/"))) return true;
  }
  return absl::StrContains(file, "/msprobe/") || absl::StrContains(file, "/torch/nn/");
}

}  // namespace

Frame Frame::Parse(std::string_view text) {
  Frame frame;
  if (const std::size_t end = text.find(", \n"); end != std::string_view::npos) {
    frame.code = absl::StripAsciiWhitespace(text.substr(end + 3));
    text = text.substr(0, end);
  }
  const std::size_t line = text.rfind(", line ");
  const std::size_t function = text.find(", in ", line);
  if (function != std::string_view::npos &&
      absl::SimpleAtoi(text.substr(line + 7, function - line - 7), &frame.line)) {
    frame.function = text.substr(function + 5);
    text = absl::StripPrefix(text.substr(0, line), "File ");
  }
  frame.file = text;
  return frame;
}

std::string Frame::Location() const {
  if (function.empty()) return line == 0 ? file : absl::StrCat(file, ":", line);
  return absl::StrCat(file, ":", line, " in ", function);
}

Frame FrameAt(std::string_view location) {
  const std::size_t colon = location.rfind(':');
  Frame frame{.file = std::string(location.substr(0, colon))};
  if (!absl::SimpleAtoi(location.substr(colon + 1), &frame.line)) frame.line = 0;
  return frame;
}

std::optional<Frame> UsersFrame(const Dump& dump, Id stack) {
  if (stack == kNone || dump.stacks[stack].empty()) return std::nullopt;
  for (const Id text : dump.stacks[stack]) {
    if (Frame frame = Frame::Parse(dump.strings[text]); !IsFrameworks(frame.file)) return frame;
  }
  return Frame::Parse(dump.strings[dump.stacks[stack].front()]);
}

Id StackOf(const Dump& dump, Id call) {
  return dump.calls[call].stack != kNone ? dump.calls[call].stack
                                         : dump.calls[dump.ForwardOf(call)].stack;
}

std::optional<Frame> SourceOf(const Dump& dump, Id call, Id slot) {
  const Id stack = StackOf(dump, call);
  const auto buffer = dump.buffers.find(slot);
  if (buffer == dump.buffers.end() || buffer->second.source == kNone)
    return UsersFrame(dump, stack);
  Frame source = FrameAt(dump.strings[buffer->second.source]);
  if (stack == kNone) return source;
  // If the call's stack passes through that line, it also has the function and the code.
  for (const Id each : dump.stacks[stack]) {
    Frame frame = Frame::Parse(dump.strings[each]);
    if (frame.file == source.file && frame.line == source.line) return frame;
  }
  return source;
}

Place Place::Of(const Dump& dump, Id call, Id slot) {
  Place place;
  place.step = dump.step;
  place.rank = dump.rank;
  place.name = dump.NameOf(call);
  place.file = dump.FileOf(call);
  if (const Id owner = dump.OwnerOf(call); owner != kNone) {
    const std::string& stem = dump.StemOf(owner);
    place.module = dump.calls[owner].is_module
                       ? absl::StrCat(ModulePathOf(stem), " (", ModuleClassOf(stem), ")")
                       : stem;
  }
  if (const auto buffer = dump.buffers.find(slot);
      buffer != dump.buffers.end() && buffer->second.module != kNone) {
    place.module = dump.strings[buffer->second.module];
  }
  for (Id above = dump.calls[call].parent; above != kNone; above = dump.calls[above].parent) {
    place.parents.push_back(dump.NameOf(above));
  }
  std::ranges::reverse(place.parents);
  place.source = SourceOf(dump, call, slot);
  if (const Id stack = StackOf(dump, call); stack != kNone) {
    for (const Id frame : dump.stacks[stack]) place.stack.push_back(dump.strings[frame]);
  }
  return place;
}

std::string DescribeValue(const Dump& dump, Id slot) {
  const Value& value = dump.ValueAt(slot);
  const Form& form = dump.FormAt(slot);
  if (form.kind != Kind::kTensor) return dump.strings[value.text];
  std::string text = absl::StrCat(absl::StripPrefix(form.dtype, "torch."), " ", form.ShapeText());
  if (value.has(Value::kHasMaxAlone)) return absl::StrFormat("%s: max %.6g", text, value.max);
  if (value.has(Value::kHasMinAlone)) return absl::StrFormat("%s: min %.6g", text, value.min);
  if (!value.has(Value::kHasExtremes))
    return value.has(Value::kHasNorm) ? absl::StrFormat("%s: norm %.6g", text, value.norm) : text;
  if (form.elements == 1) return absl::StrFormat("%s: %.7g", text, value.max);
  if (value.nans > 0)
    return absl::StrFormat(
        "%s: %d NaN%s of %.0f", text, value.nans,
        value.infinities > 0 ? absl::StrCat(" and ", value.infinities, " Inf") : "", form.elements);
  absl::StrAppendFormat(&text, ": max %.6g, min %.6g", value.max, value.min);
  if (value.infinities > 0)
    return absl::StrFormat("%s, %d Inf of %.0f", text, value.infinities, form.elements);
  if (value.has(Value::kHasMean)) absl::StrAppendFormat(&text, ", mean %.6g", value.mean);
  if (value.has(Value::kHasNorm)) absl::StrAppendFormat(&text, ", norm %.6g", value.norm);
  return text;
}

}  // namespace tensortap::analysis
