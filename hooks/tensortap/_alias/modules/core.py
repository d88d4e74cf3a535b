"""This is tensortap.core under the name msprobe.core."""

from tensortap import core as _target
from tensortap._alias import forwarding as _forwarding

_forwarding.forward(__name__, _target)
