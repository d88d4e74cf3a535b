#include "test/ascend/sim/control.h"

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "test/ascend/sim/hex.h"
#include "test/ascend/sim/kernels.h"
#include "test/ascend/sim/runtime.h"

namespace aclsim {
namespace {

using Json = nlohmann::json;

template <typename Value>
std::optional<Value> Optional(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return std::nullopt;
  return object[key].get<Value>();
}

Tensor TensorOf(const Json& json) {
  const Json& header = json.at("header");
  return {.type = json.at("type"),
          .format = json.at("format"),
          .type_name = json.at("type_name"),
          .format_name = json.at("format_name"),
          .shape = json.at("shape"),
          .elements = FromHex(json.at("elements").get_ref<const std::string&>()),
          .element_bytes = json.at("element_bytes"),
          .groups = json.at("groups"),
          .c0 = Optional<int64_t>(json, "c0").value_or(0),
          .repeat = json.at("repeat"),
          .has_payload = json.at("has_payload"),
          .claimed_shape = Optional<Shape>(header, "shape"),
          .claimed_original_shape = Optional<Shape>(header, "original_shape"),
          .has_original_shape = !header.value("original_shape", Json::array()).is_null(),
          .claimed_size = Optional<uint64_t>(header, "size"),
          .original_format = Optional<int>(header, "original_format")};
}

Op OpOf(const Json& json) {
  const std::map<std::string, Form> forms = {
      {"eager", Form::kEager}, {"individual", Form::kIndividual}, {"captured", Form::kCaptured}};
  Op op;
  op.form = forms.at(json.at("form"));
  op.type = json.at("type");
  op.name = json.at("name");
  op.api = Optional<std::string>(json, "api").value_or("aclnn" + op.type);
  op.kernel = json.at("kernel");
  for (const Json& tensor : json.at("inputs")) op.inputs.push_back(TensorOf(tensor));
  for (const Json& tensor : json.at("outputs")) op.outputs.push_back(TensorOf(tensor));
  for (const Json& hex : json.at("buffers")) op.buffers.push_back(FromHex(hex.get<std::string>()));
  for (const Json& hex : json.at("workspaces")) {
    op.workspaces.push_back(FromHex(hex.get<std::string>()));
  }
  json.at("attributes").get_to(op.attributes);
  op.unknown_fields = json.at("unknown_fields");
  op.overflows = json.at("overflows");
  op.suffix = json.at("suffix");
  op.file_name = Optional<std::string>(json, "file_name");
  op.omit_last_chunk = json.at("omit_last_chunk");
  op.truncate = Optional<uint64_t>(json, "truncate");
  op.header_length = Optional<uint64_t>(json, "header_length");
  return op;
}

Json Launch(Runtime& runtime, const Json& request, const std::optional<std::string>& model) {
  if (!runtime.is_up) throw std::logic_error("an op was launched before aclInit");
  Op op = OpOf(request);
  Json answer = {{"files", Json::array()}};
  if (!op.kernel.empty()) {
    Compute(op);
    answer["shape"] = op.outputs[0].shape;
    answer["elements"] = ToHex(op.outputs[0].elements);
  }
  const int device = ThreadDevice().value_or(runtime.last_device);
  for (const SentFile& file : model ? runtime.dumper.DumpGraphOp(op, device, *model)
                                    : runtime.dumper.DumpEagerOp(op, device)) {
    answer["files"].push_back(Json::array({file.name, file.has_inputs, file.has_outputs}));
  }
  return answer;
}

Json RunModel(Runtime& runtime, const Json& request) {
  const std::string model = request.at("model");
  runtime.dumper.LoadModel(model);
  Json results = Json::array();
  for (const Json& op : request.at("ops")) results.push_back(Launch(runtime, op, model));
  runtime.dumper.FinishIteration(model);
  return {{"results", results}};
}

void Configure(Runtime& runtime, Json settings) {
  const auto take = [&]<typename Value>(const char* key, Value& value) {
    value = settings.value(key, value);
    settings.erase(key);
  };
  DeviceSettings& device = runtime.dumper.settings();
  std::string layout = device.overflow.old_layout ? "old" : "new";
  std::string receiver;
  take("chunk_bytes", runtime.delivery.chunk_bytes);
  take("interleave", runtime.delivery.interleave);
  take("hold", runtime.delivery.hold);
  take("memory_is_short", runtime.delivery.memory_is_short);
  take("capturing", runtime.is_capturing);
  take("receiver", receiver);
  take("old_runtime", runtime.is_old);
  take("drain_on_finalize", runtime.drains_on_finalize);
  take("fail", runtime.failures);
  take("padding", device.padding);
  take("csv_nul", device.csv_nul);
  take("overflow_layout", layout);
  take("overflow_unit", device.overflow.unit);
  take("overflow_version", device.overflow.version);
  if (!settings.empty()) throw std::invalid_argument("unknown settings: " + settings.dump());
  if (runtime.delivery.chunk_bytes == 0 || runtime.delivery.interleave == 0) {
    throw std::invalid_argument("chunk_bytes and interleave start at 1");
  }
  device.overflow.old_layout = layout == "old";
  if (!receiver.empty()) {
    const bool in_host = receiver == "host" && runtime.host_registration;
    runtime.delivery.registration = in_host ? runtime.host_registration : SimOwnRegistration();
  }
  runtime.receiver.Configure(runtime.delivery);
}

Json Report(Runtime& runtime) {
  const DeliveryCounts counts = runtime.receiver.counts();
  Json configs = Json::array();
  for (const std::string& config : runtime.configs) configs.push_back(Json::parse(config));
  Json calls = Json::array();
  for (const auto& [name, code] : runtime.calls) calls.push_back(Json::array({name, code}));
  return {{"calls", calls},
          {"configs", configs},
          {"armed", runtime.dumper.is_armed()},
          {"registered", runtime.delivery.registration->callback != nullptr},
          {"devices_in_use", runtime.devices_in_use},
          {"queue_waits", runtime.receiver.queue_waits()},
          {"chunks", counts.chunks},
          {"bytes", counts.bytes},
          {"callback_failures", counts.callback_failures},
          {"write_failures", counts.write_failures},
          {"callback_seconds", counts.callback_seconds}};
}

Json Answer(const std::string& request, const Json& argument) {
  Runtime& runtime = Runtime::Get();
  const std::lock_guard lock(runtime.mutex);
  if (request == "launch") return Launch(runtime, argument, std::nullopt);
  if (request == "run_model") return RunModel(runtime, argument);
  if (request == "report") return Report(runtime);
  if (request == "configure") {
    Configure(runtime, argument);
  } else if (request == "load_model") {
    runtime.dumper.LoadModel(argument.at("model"));
  } else if (request == "drain") {
    runtime.receiver.Drain();
  } else {
    throw std::invalid_argument("there is no request " + request);
  }
  return Json::object();
}

}  // namespace
}  // namespace aclsim

const char* SimRequest(const char* request, const char* argument) {
  thread_local std::string answer;
  try {
    answer = aclsim::Answer(request, aclsim::Json::parse(argument)).dump();
  } catch (const std::exception& error) {
    answer = aclsim::Json({{"error", error.what()}}).dump();
  }
  return answer.c_str();
}
