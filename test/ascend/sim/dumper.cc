#include "test/ascend/sim/dumper.h"

#include <algorithm>
#include <ctime>
#include <string_view>
#include <utility>

#include "test/ascend/sim/layouts.h"

namespace aclsim {
namespace {

constexpr uint64_t kStream = 2;

std::string Cleaned(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return std::string_view(" ./\\").find(c) != std::string_view::npos; },
      '_');
  return text;
}

std::string Stem(const std::string& folder, const Op& op) {
  return folder + Cleaned(op.type) + "." + Cleaned(op.name);
}

std::string LocalTime() {
  const time_t now = time(nullptr);
  tm parts{};
  char text[16];
  strftime(text, sizeof text, "%Y%m%d%H%M%S", localtime_r(&now, &parts));
  return text;
}

uint64_t Microseconds() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1'000'000 + now.tv_nsec / 1000;
}

// The call as its API sees it: in plain layouts, and without the kernel's faults.
Op ApiCall(const Op& kernel, const std::string& type) {
  const auto plain = [](std::vector<Tensor> tensors) {
    for (Tensor& tensor : tensors) {
      if (const int base = BaseFormat(tensor.format); base != tensor.format) {
        tensor.format = base;
        tensor.format_name = base == kNd ? "ND" : base == kNchw ? "NCHW" : "NCDHW";
      }
      tensor.groups = 1;
      tensor.claimed_shape = tensor.claimed_original_shape = std::nullopt;
      tensor.claimed_size.reset();
    }
    return tensors;
  };
  Op call;
  call.type = type;
  call.name = kernel.api;
  call.inputs = plain(kernel.inputs);
  call.outputs = plain(kernel.outputs);
  return call;
}

Op OverflowReport(const Op& op, const OverflowStyle& style, const TaskId& id) {
  const uint64_t status = op.kernel == "cast"                              ? 0x100
                          : op.kernel == "matmul" || op.kernel == "conv2d" ? 0x400
                                                                           : 0x20;
  Op report;
  report.type = "Opdebug";
  report.name = "Node_OpDebug";
  Tensor& record = report.outputs.emplace_back();
  record.type = 4;
  record.type_name = "UINT8";
  record.element_bytes = 1;
  record.elements = OverflowRecord(style, id, status);
  record.shape = {std::ssize(record.elements)};
  return report;
}

}  // namespace

void Dumper::Arm(const DumpConfig& config) {
  config_.reset();
  if (!config.arms()) return;
  config_ = config;
  armed_at_ = LocalTime();
  statistics_.insert(config.chosen_statistics.begin(), config.chosen_statistics.end());
}

void Dumper::LoadModel(const std::string& name) {
  models_.try_emplace(name, Model{.id = models_.size() + 1, .can_be_dumped = is_armed()});
}

std::vector<SentFile> Dumper::DumpEagerOp(const Op& op, int device) {
  ++task_;
  const std::string number = std::to_string(eager_calls_++);
  if (!eager_overflows_) eager_overflows_ = config_ && config_->overflows;
  if (!config_) return {};
  // DumpManager::DumpOperatorWithCfg, in dump_manager.cpp, skips these without a word.
  if (op.form == Form::kCaptured && (config_->overflows || config_->statistics)) return {};
  const std::string folder = DeviceFolder(device);
  Op kernel = op;
  kernel.type =
      op.form == Form::kIndividual ? "L2DfxAbscent_" + number : op.api + "_" + number + "_L0";
  if (config_->overflows && *eager_overflows_ && op.overflows) {
    Send(kernel, Stem(folder, kernel), true, true);
  } else if (config_->single_ops && op.form == Form::kCaptured) {
    Send(op, folder + op.type + "." + op.name + "." + number, config_->inputs, config_->outputs);
  } else if (config_->single_ops) {
    const Op call = ApiCall(op, op.api + "_" + number + "_L2");
    const bool apis = config_->apis && op.form == Form::kEager;
    const bool kernels = config_->kernels || op.form == Form::kIndividual;
    Send(call, Stem(folder, call), apis && config_->inputs, false);
    Send(kernel, Stem(folder, kernel), kernels && config_->inputs, false);
    Send(kernel, Stem(folder, kernel), false, kernels && config_->outputs);
    Send(call, Stem(folder, call), false, apis && config_->outputs);
  }
  return std::exchange(sent_, {});
}

std::vector<SentFile> Dumper::DumpGraphOp(const Op& op, int device, const std::string& model_name) {
  ++task_;
  const Model& model = models_.at(model_name);
  if (!config_ || !model.can_be_dumped) return {};
  const std::string folder = DeviceFolder(device) + model_name + "/" + std::to_string(model.id) +
                             "/" + std::to_string(model.iteration) + "/";
  if (config_->overflows && op.overflows) {
    const Op report = OverflowReport(op, settings_.overflow, {model.id, kStream, task_});
    Send(report, Stem(folder, report), false, true);
    Send(op, Stem(folder, op), true, true);
  } else if (!config_->overflows && config_->SelectsGraphOp(model_name, model.iteration, op.name)) {
    Send(op, Stem(folder, op), config_->inputs, config_->outputs);
  }
  return std::exchange(sent_, {});
}

void Dumper::Send(Op op, const std::string& stem, bool inputs, bool outputs) {
  if (!inputs && !outputs) return;
  if (!inputs) op.inputs.clear();
  if (!outputs) op.outputs.clear();
  // An eager op's two files differ in nothing else.
  last_time_us_ = std::max(last_time_us_ + 1, Microseconds());
  const bool as_text = config_->statistics && !config_->overflows;
  const std::string name =
      op.file_name.value_or(stem + "." + std::to_string(task_) + "." + std::to_string(kStream) +
                            "." + std::to_string(last_time_us_) + op.suffix) +
      (as_text ? ".csv" : "");
  if (as_text) {
    const auto chosen = config_->chosen_statistics.empty() ? std::set<std::string>() : statistics_;
    for (const std::string& part : StatisticsParts(op, chosen)) {
      ByteStream bytes;
      bytes.Append(settings_.csv_nul ? part + '\0' : part);
      receiver_.Push({name, config_->path, std::move(bytes), /*in_one_chunk=*/true});
    }
  } else {
    receiver_.Push({name, config_->path, TensorFile(op, last_time_us_, settings_.padding),
                    /*in_one_chunk=*/false, op.omit_last_chunk});
  }
  sent_.push_back({name, inputs, outputs});
}

std::string Dumper::DeviceFolder(int device) const {
  return config_->path + "/" + armed_at_ + "/" + std::to_string(device) + "/";
}

}  // namespace aclsim
