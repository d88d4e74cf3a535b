#include "daemon/flags.h"

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/net/exit_codes.h"
#include "proto/version.h"

namespace tensortap {
namespace {

// Returns a flag's environment variable, such as TENSORTAP_MAX_PROCESSES for --max-processes.
std::string VariableFor(const std::string& flag) {
  return absl::StrCat("TENSORTAP_",
                      absl::AsciiStrToUpper(absl::StrReplaceAll(flag.substr(2), {{"-", "_"}})));
}

CLI::Validator OneOf(const std::vector<std::string>& words) {
  return CLI::IsMember(words, CLI::ignore_case).description("");
}

void DefineFlags(CLI::App& app, Flags& flags) {
  app.set_version_flag("--version", std::string("tensortapd ") + kVersion);
  const auto add = [&app](const char* flag, const char* value_name, auto& value, const char* help) {
    return app.add_option(flag, value, help)->type_name(value_name)->envname(VariableFor(flag));
  };

  app.option_defaults()->group("On this node");
  add("--socket", "PATH", flags.socket,
      "The Unix socket at which trainers and the tensortap command reach this daemon. "
      "Default: /tmp/tensortap-<uid>/daemon.sock");
  add("--allow-root", "DIR", flags.allowed_roots,
      "Write dumps only in and below this folder. Repeat the flag or separate folders with "
      "colons to allow several")
      ->delimiter(':');
  add("--spool", "DIR", flags.spool,
      "Write every dump to this folder, whatever its dump_path says. Trainers on the network "
      "then need only read access");
  add("--max-processes", "1..4096", flags.max_processes,
      "Refuse new trainers while this many processes are attached")
      ->check(CLI::Range(1, 4096).description(""))
      ->capture_default_str();
  add("--max-bytes", "SIZE", flags.max_bytes,
      "Stop recording a process once its dump reaches this size, such as 20G");
  add("--keep-steps", "N", flags.keep_steps,
      "Keep only the last N steps of each process, and delete the older ones");
  add("--min-free", "SIZE", flags.min_free,
      "Don't record when less than this much disk space would be left. Default: 5% of the "
      "disk, up to 100G");
  app.add_flag("--private", flags.is_private,
               "Exit when the last trainer has left. A daemon that a trainer starts runs this way")
      ->envname(VariableFor("--private"));
  add("--first-client-wait", "SECONDS", flags.first_client_wait,
      "With --private, exit if no trainer has attached within this time")
      ->check(CLI::Range(0.0, 86400.0).description(""))
      ->capture_default_str();

  app.option_defaults()->group("On the network");
  add("--listen", "HOST:PORT", flags.listen,
      "Also accept trainers and tensortap commands at this address, such as 0.0.0.0:7470");
  add("--http", "HOST:PORT", flags.http,
      "Serve the live page and Prometheus's /metrics at this address, such as 127.0.0.1:7471");
  add("--http-host", "NAME", flags.http_hosts,
      "A further host name that browsers may use for this machine. Requests for unknown names "
      "are refused")
      ->delimiter(',');
  add("--peers", "LIST", flags.peers,
      "The other nodes' daemons, such as gpu[01-16]. The page then shows all nodes, and a "
      "flight recorder's trigger reaches all ranks");
  add("--tls-ca", "FILE", flags.tls_ca,
      "The CA certificate that signed the certificates of the daemons in --peers");

  app.option_defaults()->group("Who may connect");
  AccessFlags& who = flags.access;
  add("--tls-cert", "FILE", who.tls_cert, "This daemon's TLS certificate, in PEM format");
  add("--tls-key", "FILE", who.tls_key, "The private key for --tls-cert");
  add("--token-file", "FILE", who.token_file,
      "A file with a token that lets clients read the status and control jobs");
  add("--read-token-file", "FILE", who.read_token_file,
      "A file with a token that lets clients read the status only");
  add("--tls-client-ca", "FILE", who.tls_client_ca,
      "A CA certificate. Clients whose certificates it signed may read the status");
  add("--tls-crl", "FILE", who.tls_crl,
      "A certificate revocation list. The client certificates on it are refused");
  add("--control-name", "NAME", who.control_names,
      "Clients whose certificates have this common name or DNS name may also control jobs")
      ->delimiter(',');

  app.option_defaults()->group("Log");
  add("--log-file", "PATH", flags.log_file,
      "Log to this file instead of standard error. The file is rotated at 1 MiB");
  add("--log-level", "LEVEL", flags.log_level, "How much to log: info, warning or off")
      ->transform(OneOf({"info", "warning", "off"}))
      ->capture_default_str();
  add("--log-format", "FORMAT", flags.log_format,
      "The log's format: json, text or auto, which is text on a terminal and json elsewhere")
      ->transform(OneOf({"auto", "json", "text"}))
      ->capture_default_str();
}

}  // namespace

std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  CLI::App app(
      "The tensortap daemon. It receives records from the training processes (trainers) on this "
      "node, and writes their dumps.",
      "tensortapd");
  DefineFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kExitUsage;
  }
  return std::nullopt;
}

}  // namespace tensortap
