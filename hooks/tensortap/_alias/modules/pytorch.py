"""This is tensortap.pytorch under the name msprobe.pytorch."""

from tensortap import pytorch as _target
from tensortap._alias import forwarding as _forwarding

_forwarding.forward(__name__, _target)
