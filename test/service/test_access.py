"""Who may reach the daemon, what they may do, and where it may write."""

import base64
import http.client
import json
import os
import socket
import ssl
from pathlib import Path

import pytest

from support.fake_trainer import ATTACHED, REFUSED, UNAVAILABLE
from support.processes import open_files, program
from support.waiting import eventually


def rights(rig, daemon, *flags):
    """Returns what the flags let a client do over the network."""
    nodes = ["--nodes", daemon.listening["listen"], *flags]
    commands = {"read": ["status"], "control": ["set", "--off"]}
    return [
        right
        for right, words in commands.items()
        if rig.run("tensortap", *words, *nodes).returncode == 0
    ]


def get(daemon, path="/status.json", context=None, method="GET", **headers):
    address = daemon.listening["http"]
    connection = (
        http.client.HTTPSConnection(address, context=context)
        if context
        else http.client.HTTPConnection(address)
    )
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@pytest.mark.quick
def test_with_no_flags_it_has_only_private_unix_sockets(rig):
    daemon = rig.start_daemon()

    sockets = {link[8:-1] for link in open_files(daemon.pid).values() if link.startswith("socket:")}
    unix = {line.split()[6] for line in Path("/proc/net/unix").read_text().splitlines()}
    assert sockets and sockets <= unix
    assert [path.stat().st_mode & 0o777 for path in (rig.socket.parent, rig.socket)] == [
        0o700,
        0o600,
    ]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_another_user_is_turned_away_even_from_a_socket_that_was_opened_up(rig):
    daemon = rig.start_daemon()
    rig.socket.chmod(0o666)
    rig.socket.parent.chmod(0o755)

    if (child := os.fork()) == 0:
        try:
            os.chdir(rig.socket.parent)
            os.setuid(65534)
            client = socket.socket(socket.AF_UNIX)
            client.connect(rig.socket.name)
            os._exit(len(client.recv(1)))
        finally:
            os._exit(2)

    assert os.waitpid(child, 0)[1] == 0
    assert "run by user 65534" in daemon.stderr.readline()


@pytest.mark.parametrize("flag", ["--listen", "--http"])
@pytest.mark.parametrize("has", ["nothing", "tls", "tokens"])
def test_beyond_loopback_it_needs_both_tls_and_credentials(rig, keys, flag, has):
    result = rig.run("tensortapd", flag, "0.0.0.0:0", *getattr(keys, has, []))

    assert result.returncode == 2
    assert "needs TLS" in result.stderr


def test_a_private_daemon_opens_no_port_whatever_the_jobs_variables(rig):
    rig.attach(
        variables={"TENSORTAP_LISTEN": "0", "TENSORTAP_HTTP": "0", "TENSORTAP_TOKEN_FILE": "none"}
    )

    [daemon] = rig.status()["nodes"]
    assert (daemon["listen"], daemon["http"]) == (None, None)


def test_the_daemons_owner_may_only_read_over_plain_loopback(rig):
    daemon = rig.start_daemon("--listen", "127.0.0.1:0")
    rig.attach()

    assert rights(rig, daemon) == ["read"]


def token_of(rig):
    return rig.status()["nodes"][0]["page"].partition("?token=")[2]


def test_without_the_daemons_own_token_its_ports_serve_nothing(rig, services):
    daemon = rig.start_daemon("--listen", "0", "--http", "0")
    rig.attach()
    token = token_of(rig)

    for path in ("/", "/status.json", "/metrics"):
        assert get(daemon, path)[0] == get(daemon, f"{path}?token={token[:-1]}")[0] == 401
        assert (
            get(daemon, f"{path}?token=")[0] == get(daemon, path, Authorization="Bearer ")[0] == 401
        )
        assert get(daemon, f"{path}?token={token}")[0] == 200
        assert get(daemon, path, Authorization=f"Bearer {token}")[0] == 200
    for call in ("Status", "Tail"):
        address, method = daemon.listening["listen"], f"tensortap.v1.Daemon/{call}"
        result = rig.run(services / "grpcurl", "-plaintext", address, method)
        assert (result.stdout, "Unauthenticated" in result.stderr) == ("", True)


def test_the_daemons_own_token_reaches_only_its_owner(rig):
    daemon = rig.start_daemon("--listen", "localhost:0", "--http", "0")
    token, port = token_of(rig), daemon.listening["listen"].rpartition(":")[2]
    folder = Path(f"/tmp/tensortap-tokens-{os.geteuid()}")
    kept = [folder / daemon.listening[kind] for kind in ("listen", "http")]

    assert (
        f"http://{daemon.listening['http']}/?token={token}\n"
        in rig.run("tensortap", "status").stdout
    )
    assert [path.read_text() for path in kept] == [token] * 2
    assert [path.stat().st_mode & 0o077 for path in (folder, *kept)] == [0] * 3
    assert rig.status("--nodes", f"localhost:{port}")["nodes"][0]["page"] is None
    assert token not in get(daemon, f"/status.json?token={token}")[1]
    daemon.terminate()
    assert token not in str(daemon.listening) + daemon.communicate()[1]
    assert not any(path.exists() for path in kept)


def test_a_daemon_on_a_terminal_prints_its_pages_address(rig):
    reading, terminal = os.openpty()
    rig.start(program("tensortapd"), "--http", "0", "--log-level", "off", stderr=terminal)
    os.close(terminal)

    with open(reading) as screen:
        assert screen.readline() == f"Live page: {rig.status()['nodes'][0]['page']}\n"


@pytest.mark.parametrize("way", ["port", "socket"])
def test_the_page_shows_its_owners_other_daemon_but_not_that_ones_token(rig, way):
    peer = rig.start_daemon("--listen", "0", "--http", "0")
    rig.attach()
    name = peer.listening["listen"] if way == "port" else str(rig.socket)
    daemon = rig.start_daemon("--socket", "other.sock", "--http", "0", "--peers", name)
    page = rig.status("--socket", "other.sock")["nodes"][0]["page"]

    _, body = get(daemon, "/status.json?" + page.partition("?")[2])

    assert [process["node"] for process in json.loads(body)["processes"]] == [name]
    assert token_of(rig) not in body


def test_tokens_and_certificates_give_separate_rights(rig, keys):
    certificates = ["--tls-client-ca", keys.ca, "--control-name", "operator,stranger"]
    daemon = rig.start_daemon("--listen", "0", *keys.tls, *keys.tokens, *certificates)
    rig.attach()

    assert rights(rig, daemon, *keys.with_token(keys.token)) == ["read", "control"]
    assert rights(rig, daemon, *keys.with_token(keys.read_token)) == ["read"]
    assert rights(rig, daemon, *keys.with_token(keys.wrong_token)) == []
    assert rights(rig, daemon, *keys.with_certificate(keys.operator)) == ["read", "control"]
    assert rights(rig, daemon, *keys.with_certificate(keys.viewer)) == ["read"]
    assert rights(rig, daemon, *keys.with_certificate(keys.stranger)) == []
    assert rights(rig, daemon, "--tls-ca", keys.ca) == []
    assert rights(rig, daemon, "--token-file", keys.token) == []
    tail = rig.run("tensortap", "tail", "--nodes", daemon.listening["listen"], "--tls-ca", keys.ca)
    assert "requires a token" in tail.stderr


def test_a_client_trusts_only_its_own_authority(rig, keys):
    daemon = rig.start_daemon("--listen", "0", *keys.tls)

    result = rig.run(
        "tensortap", "status", "--nodes", daemon.listening["listen"], "--tls-ca", keys.other_ca
    )

    assert "wasn't signed by the one in --tls-ca" in result.stdout


def test_a_token_reads_the_same_however_it_was_saved(rig, keys):
    daemon = rig.start_daemon("--listen", "0", variables={"TENSORTAP_TOKEN_FILE": keys.token})
    rig.attach()
    saved = rig.folder / "token.txt"
    saved.write_text(Path(keys.token).read_text().strip() + " \r\n", encoding="utf-16")

    assert rights(rig, daemon, "--token-file", saved) == ["read", "control"]


def test_bad_credentials_are_refused_at_start_up(rig, keys):
    (rig.folder / "short").write_text("secret")
    for flags, said in [
        (["--token-file", "short"], "openssl rand"),
        (["--token-file", keys.token, "--read-token-file", keys.token], "the same token"),
        (["--tls-cert", keys.cert], "Give both"),
        (["--tls-cert", keys.key, "--tls-key", keys.key], "holds no certificate"),
        (["--tls-cert", keys.cert, "--tls-key", keys.viewer[1]], "is not the key of"),
        (["--tls-client-ca", keys.ca], "needs TLS"),
        (["--allow-root", "missing"], "not a folder"),
    ]:
        result = rig.run("tensortapd", *flags)
        assert (result.returncode, said in result.stderr) == (2, True), result.stderr


@pytest.mark.quick
@pytest.mark.parametrize(
    "path", ["outside/x", "root/../outside", "root/link/x", "root/link", "root2"]
)
def test_no_path_leads_out_of_the_allowed_roots(rig, path):
    for name in ("root", "outside"):
        (rig.folder / name).mkdir()
    (rig.folder / "root/link").symlink_to("../outside")
    rig.start_daemon("--allow-root", "root")

    outcome, text = rig.launch(overrides={"dump_path": path}).reply()
    rig.attach(overrides={"dump_path": "root/a/b"})
    change = rig.run("tensortap", "dump", "--out", path)

    assert (outcome, change.returncode) == (REFUSED, 1)
    assert "--allow-root" in text
    assert "--allow-root" in change.stderr
    assert not list((rig.folder / "outside").iterdir())
    assert not (rig.folder / "root2").exists()


@pytest.mark.parametrize("swapped", ["root/out", "root/out/step0"])
def test_a_link_put_in_after_attaching_leads_nowhere(rig, swapped):
    for name in ("root", "outside"):
        (rig.folder / name).mkdir()
    rig.start_daemon("--allow-root", "root")
    trainer = rig.attach(overrides={"dump_path": "root/out"})
    if (rig.folder / swapped).exists():
        (rig.folder / swapped).rename(rig.folder / "root/moved")
    (rig.folder / swapped).symlink_to(rig.folder / "outside")

    trainer.record_one_call()

    assert trainer.leave() != ""
    assert not list((rig.folder / "outside").iterdir())


def test_over_the_network_a_path_needs_control_and_allowed_roots(rig, keys):
    daemon = rig.start_daemon("--listen", "0", *keys.tokens)
    rig.attach()
    address = daemon.listening["listen"]

    change = rig.run(
        "tensortap", "dump", "--out", "x", "--nodes", address, "--token-file", keys.token
    )
    replies = [
        rig.launch(variables={"TENSORTAP_REMOTE": address, "TENSORTAP_TOKEN_FILE": token}).reply()
        for token in (keys.token, keys.read_token)
    ]

    assert "--allow-root" in change.stderr
    assert [outcome for outcome, _ in replies] == [UNAVAILABLE] * 2
    assert "--allow-root" in replies[0][1]
    assert "not control" in replies[1][1]
    assert not (rig.folder / "x").exists()


def test_records_are_streamed_where_only_the_rpc_socket_can_be_reached(rig):
    rig.start_daemon()
    Path(f"{rig.socket}.ring").unlink()

    trainer = rig.launch()
    assert trainer.reply() == (ATTACHED, "")
    trainer.record_one_call()

    assert eventually(lambda: rig.status()["processes"][0]["records_written"]) == 1
    assert rig.status()["processes"][0]["transport"] == "grpc"
    trainer.leave()
    assert rig.recorded_calls() == ["Torch.add.0.forward"]


@pytest.mark.quick
@pytest.mark.parametrize("path", ["/", "/status.json", "/metrics"])
def test_the_page_checks_host_and_origin_and_changes_nothing(rig, path):
    daemon = rig.start_daemon("--http", "0", "--http-host", "Dash.example")
    own = daemon.listening["http"]
    path += f"?token={token_of(rig)}"

    assert get(daemon, path)[0] == 200
    assert get(daemon, path, Origin=f"http://{own}")[0] == 200
    assert get(daemon, path, Host="dash.example:80")[0] == 200
    assert get(daemon, path, Host="rebound.example")[0] == 403
    assert get(daemon, path, Origin="http://other.example")[0] == 403
    assert get(daemon, path, Origin="null")[0] == 403
    assert get(daemon, path, method="POST")[0] == 405


def test_the_page_takes_the_same_credentials(rig, keys):
    daemon = rig.start_daemon("--http", "0", *keys.tls, *keys.tokens, "--tls-client-ca", keys.ca)
    token = Path(keys.read_token).read_text().strip()

    def context(pair=None):
        made = ssl.create_default_context(cafile=keys.ca)
        if pair:
            made.load_cert_chain(*pair)
        return made

    for path in ("/", "/status.json", "/metrics"):
        assert get(daemon, path, context())[0] == 401
    assert get(daemon, context=context(), Authorization=f"Bearer {token}x")[0] == 401
    assert get(daemon, context=context(), Authorization=f"Bearer {token}")[0] == 200
    login = base64.b64encode(f"me:{token}".encode()).decode()
    assert get(daemon, context=context(), Authorization=f"Basic {login}")[0] == 200
    assert get(daemon, context=context(keys.viewer))[0] == 200
    with pytest.raises(OSError):
        get(daemon, context=context(keys.stranger))


def test_the_page_shows_the_peers_over_tls(rig, keys):
    secured = ["--listen", "0", *keys.tls, *keys.tokens]
    peer = rig.start_daemon(*secured)
    rig.attach()
    peers = ["--peers", peer.listening["listen"], "--tls-ca", keys.ca]
    daemon = rig.start_daemon("--socket", "other.sock", "--http", "0", *secured, *peers)
    authorization = "Bearer " + Path(keys.token).read_text().strip()

    _, body = get(
        daemon, context=ssl.create_default_context(cafile=keys.ca), Authorization=authorization
    )

    view = json.loads(body)
    assert [node["pid"] for node in view["nodes"]] == [peer.pid, daemon.pid]
    assert [process["node"] for process in view["processes"]] == [peer.listening["listen"]]
