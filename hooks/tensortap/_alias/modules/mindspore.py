"""This is tensortap.mindspore under the name msprobe.mindspore."""

from tensortap import mindspore as _target
from tensortap._alias import forwarding as _forwarding

_forwarding.forward(__name__, _target)
