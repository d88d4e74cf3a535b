"""This is tensortap.core under the name msprobe.core."""

import importlib as _importlib

from tensortap._alias import forwarding as _forwarding

_forwarding.forward(__name__, _importlib.import_module("tensortap.core"))
