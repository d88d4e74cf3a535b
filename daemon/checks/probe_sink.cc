#include "daemon/checks/probe_sink.h"

#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "common/formats/csv/csv.h"
#include "common/formats/json/real_text.h"
#include "daemon/checks/check_files.h"

namespace tensortap {

ProbeSink::ProbeSink(Context context, const v1::ProbeSettings& settings)
    : CheckSink(std::move(context)),
      level_(settings.grad_level()),
      header_(absl::StrCat(kByteOrderMark, "param_name,",
                           level_ == v1::ProbeSettings::L0 ? "MD5," : "")) {
  if (level_ == v1::ProbeSettings::L2) {
    std::string lower = "-inf";
    for (const std::string& bound : settings.bounds()) {
      absl::StrAppend(&header_, CsvCell(absl::StrCat("(", lower, ", ", bound, "]")), ",");
      lower = bound;
    }
    absl::StrAppend(&header_, CsvCell(absl::StrCat("(", lower, ", inf)")), ",=0,");
  }
  header_ += "max,min,norm,shape\n";
}

void ProbeSink::Begin() {
  signs_ = {};
  folder() = context().root.OpenOwnFolder(step().identity, context().notices, context().keep_alive);
  signs_opened_ = folder().ok() && has_room() && level_ != v1::ProbeSettings::L0
                      ? signs_.Open(*folder(), absl::StrCat("step", step().number))
                      : absl::OkStatus();
}

void ProbeSink::Take(const CheckRow& row) {
  const MeasuredTensor& gradient = row.Tensor("gradient");
  Summarise(gradient, /*is_gradient=*/true, summary_);
  absl::StrAppend(&lines_, CsvCell(row.Text("name")), ",");
  if (level_ == v1::ProbeSettings::L0)
    absl::StrAppend(&lines_, absl::Hex(gradient.checksum, absl::kZeroPad8), ",");
  if (level_ == v1::ProbeSettings::L2) {
    double elements = 1;
    for (const std::int64_t size : gradient.shape) elements *= static_cast<double>(size);
    double below = 0;
    for (const MeasuredTensor& at_most : row.Tensors("at_most")) {
      const double count = std::round(at_most.mean * elements);
      absl::StrAppend(&lines_, PythonReal((count - std::exchange(below, count)) / elements), ",");
    }
    absl::StrAppend(&lines_, PythonReal(row.Tensor("zeros").mean), ",");
  }
  absl::StrAppend(&lines_, PythonReal(gradient.max), ",", PythonReal(gradient.min), ",",
                  PythonReal(gradient.norm), ",", CsvCell(ShapeText(gradient)), "\n");
  ClaimSigns(row.Text("name"), row.Tensor("signs").payload);
}

void ProbeSink::ClaimSigns(std::string_view parameter, std::uint64_t payload) {
  if (payload == 0 || !folder().ok()) return;
  namer_.BeginValue(parameter);
  const std::string name = namer_.Name("", ".npy");
  if (step().is_inherited) {
    const absl::StatusOr<Folder> place = folder()->OpenFolder(absl::StrCat("step", step().number));
    if (place.ok() && place->Has(name)) return;
  }
  signs_.Claim(payload, name);
}

void ProbeSink::Write(Outcome& outcome) {
  outcome.summary = std::exchange(summary_, {});
  const std::string lines = std::exchange(lines_, {});
  if (const std::optional<Gap> gap = signs_.Missing(); gap && has_room()) {
    AddGap(absl::StrCat("The files of gradient signs are missing for ",
                        Counted(gap->count, "parameter"), "."));
  }
  signs_.DiscardLeftovers();
  outcome.written = folder().status();
  if (!folder().ok() || !has_room()) return;
  outcome.written = WriteWholeFile(*folder(), absl::StrCat("grad_summary_", step().number, ".csv"),
                                   header_ + lines);
  outcome.written.Update(signs_opened_);
  outcome.written.Update(signs_.first_error());
}

}  // namespace tensortap
