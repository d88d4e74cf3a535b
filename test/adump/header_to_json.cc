// Stands in for the one library of CANN's that msaccucmp needs and that its package lacks. It only
// prints a file's header as JSON. msaccucmp finds and decodes the payloads itself.
#include <google/protobuf/util/json_util.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <string>

#include "proto/adump/dump_data.pb.h"

extern "C" std::int32_t ParseDumpProtoToJson(const char* file, std::size_t size,
                                             const char* json_path) {
  std::uint64_t length = 0;
  if (size < sizeof(length)) return -1;
  std::memcpy(&length, file, sizeof(length));
  tensortap::adump::wire::DumpData header;
  if (length > size - sizeof(length) ||
      !header.ParseFromArray(file + sizeof(length), static_cast<int>(length))) {
    return -1;
  }
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_enums_as_ints = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  if (!google::protobuf::util::MessageToJsonString(header, &json, options).ok()) return -1;
  return (std::ofstream(json_path) << json << std::flush) ? 0 : -1;
}
