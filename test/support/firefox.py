"""Starts a real browser that can reach only loopback."""

import contextlib
import os
import socket

import pytest
from selenium import webdriver

# Firefox sends nothing for loopback to a proxy, and all else to one that refuses (see `firefox`).
ONLY_LOOPBACK = {
    "network.proxy.type": 1,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}

# This runs before the page's own script.
COLLECT_FAULTS = """() => {
  window.faults = [];
  addEventListener("error", (event) => faults.push(event.message));
  addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
  addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective));
}"""


@contextlib.contextmanager
def firefox(services, home):
    with pytest.MonkeyPatch.context() as patch, socket.socket() as refusing:
        for name in list(os.environ):
            if name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("SE_OFFLINE", "true")
        refusing.bind(("127.0.0.1", 0))
        ports = {
            f"network.proxy.{kind}_port": refusing.getsockname()[1] for kind in ("http", "ssl")
        }

        options = webdriver.FirefoxOptions()
        options.binary_location = str(services / "FirefoxApp/firefox")
        options.add_argument("-headless")
        options.accept_insecure_certs = True
        options.enable_bidi = True
        for name, value in (ONLY_LOOPBACK | ports).items():
            options.set_preference(name, value)
        # conda-forge's Firefox doesn't look for libraries in its own environment.
        libraries = f"{services / 'FirefoxApp'}:{services.parent / 'lib'}"
        service = webdriver.FirefoxService(
            executable_path=str(services / "geckodriver"),
            env={**os.environ, "HOME": str(home), "LD_LIBRARY_PATH": libraries},
        )
        with webdriver.Firefox(options, service) as driver:
            driver.set_window_size(1280, 1600)
            driver.script.add_preload_script(COLLECT_FAULTS)
            yield driver
