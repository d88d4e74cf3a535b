"""Runs scripts in forks of one process that has already imported torch, which takes seconds.

    warm_python.py serve DESCRIPTOR      Serves that listening socket until standard input ends.
    warm_python.py run SOCKET SCRIPT...  Stands in for `python SCRIPT...`.

A script gets the stand-in's variables, folder and standard streams, and the stand-in ends as the
script did. The script has another pid, so a test that needs the pid must start a real interpreter.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading


def run(path, *arguments):
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rw") as lines:
        server.connect(path)
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        print(json.dumps([arguments, dict(os.environ), os.getcwd()]), file=lines, flush=True)
        status = int(lines.readline())
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(descriptor):
    import torch._dynamo  # noqa: F401

    gc.freeze()  # Otherwise each fork's collector would copy every page of torch's objects.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the supervisors.
    with socket.socket(fileno=int(descriptor)) as listener:
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            client = listener.accept()[0]
            if os.fork() == 0:
                break
            client.close()
        else:
            return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(client, 1, 3)[1]
    with client.makefile() as lines:
        request = json.loads(lines.readline())
    if script := os.fork():
        supervise(script, client)
    client.close()
    become_script(streams, *request)


def supervise(script, client):
    """Sends the script's exit status to the stand-in, or kills the script if the stand-in dies."""

    def kill_at_hangup():
        client.recv(1)
        os.kill(script, signal.SIGKILL)

    threading.Thread(target=kill_at_hangup, daemon=True).start()
    try:
        # The script stays unreaped, so that no other process can get its pid before a late kill.
        end = os.waitid(os.P_PID, script, os.WEXITED | os.WNOWAIT)
        client.sendall(
            b"%d\n" % (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)
        )
    finally:
        os._exit(0)


def become_script(streams, arguments, variables, folder):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    sys.argv = arguments
    if "libtensortap_preload.so" in variables.get("LD_PRELOAD", ""):
        from tensortap import _preload

        _preload.follow("torch")  # The shim would call this while the script imports torch.
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    {"run": run, "serve": serve}[sys.argv[1]](*sys.argv[2:])
