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

// --max-processes is TENSORTAP_MAX_PROCESSES.
std::string VariableFor(const std::string& flag) {
  return absl::StrCat("TENSORTAP_",
                      absl::AsciiStrToUpper(absl::StrReplaceAll(flag.substr(2), {{"-", "_"}})));
}

class Group {
 public:
  Group(CLI::App& app, const char* title) : app_(app), title_(title) {}

  template <typename Value>
  CLI::Option* Add(const char* flag, const char* value_name, Value& value, const char* help) {
    return app_.add_option(flag, value, help)
        ->type_name(value_name)
        ->envname(VariableFor(flag))
        ->group(title_);
  }

 private:
  CLI::App& app_;
  const char* title_;
};

CLI::Validator OneOf(const std::vector<std::string>& words) {
  return CLI::IsMember(words, CLI::ignore_case).description("");
}

void DefineFlags(CLI::App& app, Flags& flags) {
  app.set_version_flag("--version", std::string("tensortapd ") + kVersion);
  Group node(app, "On this node");
  node.Add("--socket", "PATH", flags.socket,
           "The Unix socket to listen at. Default: /tmp/tensortap-<uid>/daemon.sock");
  node.Add("--allow-root", "DIR", flags.allowed_roots,
           "Write dumps only in and below these folders, given apart or joined by colons")
      ->delimiter(':');
  node.Add("--spool", "DIR", flags.spool,
           "Put every dump here, whatever path it asks for, and let readers attach too");
  node.Add("--max-processes", "1..4096", flags.max_processes, "Refuse trainers beyond this many")
      ->check(CLI::Range(1, 4096).description(""))
      ->capture_default_str();
  node.Add("--max-bytes", "SIZE", flags.max_bytes,
           "Stop recording any process once its dump has this size, such as 20G");
  node.Add("--keep-steps", "N", flags.keep_steps,
           "Delete each process's older steps, and keep the last N");
  node.Add("--min-free", "SIZE", flags.min_free,
           "Record nothing that would leave less space free. Default: 5% of the disk, up to 100G");
  app.add_flag("--private", flags.is_private,
               "Exit after the last trainer, as a daemon that a trainer starts does")
      ->envname(VariableFor("--private"))
      ->group("On this node");
  node.Add("--first-client-wait", "SECONDS", flags.first_client_wait,
           "With --private, exit if no trainer has come by then")
      ->check(CLI::Range(0.0, 86400.0).description(""))
      ->capture_default_str();

  Group network(app, "On the network");
  network.Add("--listen", "HOST:PORT", flags.listen, "Also serve gRPC here, such as 0.0.0.0:7470");
  network.Add("--http", "HOST:PORT", flags.http,
              "Serve the live page and /metrics here, such as 127.0.0.1:7471");
  network
      .Add("--http-host", "NAME", flags.http_hosts,
           "Another name by which browsers may call this machine")
      ->delimiter(',');
  network.Add("--peers", "LIST", flags.peers,
              "The other nodes' daemons, such as gpu[01-16], for the page and the flight recorder");
  network.Add("--tls-ca", "FILE", flags.tls_ca, "The certificate that signed the peers'");

  Group access(app, "Who may connect");
  AccessFlags& who = flags.access;
  access.Add("--tls-cert", "FILE", who.tls_cert, "This daemon's certificate, as PEM");
  access.Add("--tls-key", "FILE", who.tls_key, "Its private key");
  access.Add("--token-file", "FILE", who.token_file, "A token that may read and control");
  access.Add("--read-token-file", "FILE", who.read_token_file, "A token that may only read");
  access.Add("--tls-client-ca", "FILE", who.tls_client_ca,
             "Clients whose certificates this one signed may read");
  access.Add("--tls-crl", "FILE", who.tls_crl, "Refuse the client certificates that this revokes");
  access
      .Add("--control-name", "NAME", who.control_names,
           "Those whose certificates have this common or DNS name may also control")
      ->delimiter(',');

  Group log(app, "Log");
  log.Add("--log-file", "PATH", flags.log_file,
          "Log here, not to standard error. Rotated at 1 MiB");
  log.Add("--log-level", "LEVEL", flags.log_level, "info, warning or off")
      ->transform(OneOf({"info", "warning", "off"}))
      ->capture_default_str();
  log.Add("--log-format", "FORMAT", flags.log_format, "json, text, or auto for text on a terminal")
      ->transform(OneOf({"auto", "json", "text"}))
      ->capture_default_str();
}

}  // namespace

std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  CLI::App app("Takes the records of this node's trainers, and writes their dumps.", "tensortapd");
  DefineFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kExitUsage;
  }
  return std::nullopt;
}

}  // namespace tensortap
