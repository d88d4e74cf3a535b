"""Defines the operators that hand a compiled graph's tensors to Python as the graph runs.

A probe copies one tensor to the host and passes it to a Python function, called the probe's site.
The site returns a number, called a ticket. Later probes take that ticket as a link, and so learn
which run of the first probe they belong with. Sites are called on the runtime's threads, where they
must not use MindSpore.

MindSpore's own TensorDump and DumpGradient have no kernels for the CPU, and can only write files.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mindspore
import numpy as np
from mindspore import nn, ops

from tensortap._errors import warn

NO_TICKET = 0

# A receiver takes the linked tickets and an array, and returns a ticket.
Receiver = Callable[[tuple[int, ...], Any], int]

_sites: list[Receiver] = []
_faults: set[str] = set()


def add_site(receive: Receiver) -> int:
    """Add a site, and return its number.

    Sites are never removed, as graphs may last as long as the process.
    """
    _sites.append(receive)
    return len(_sites) - 1


def constant(number: int) -> Any:
    return mindspore.Tensor(np.array([number], np.int32))


def _run(site: Any, links: Any, array: Any) -> Any:
    ticket = NO_TICKET
    try:
        ticket = _sites[site[0]](tuple(links.tolist()), array)
    except Exception as error:  # An exception would end the graph's run, and the job.
        if repr(error) not in _faults:
            _faults.add(repr(error))
            warn(f"a tensor of a compiled graph could not be recorded: {error!r}")
    return np.array([ticket], np.int32)


def _operator() -> Any:
    return ops.Custom(_run, lambda *_: (1,), lambda *_: mindspore.int32, func_type="pyfunc")


# Each probe takes a site, links, and a tensor that has axes and elements. A side effect would
# reorder the graph, and with it the sums of gradients. So `probe` has none, and stays in the graph
# only if something depends on its ticket.
probe = _operator()
probe_with_effect = _operator().add_prim_attr("side_effect_io", True)


class _Watch(nn.Cell):  # type: ignore[misc]
    """Returns the tensor once its ticket exists, and probes its gradient, linked to that ticket."""

    def construct(self, tensor: Any, ticket: Any, _gradient_site: Any) -> Any:
        return ops.depend(tensor, ticket)

    def bprop(self, _tensor: Any, ticket: Any, site: Any, _result: Any, gradient: Any) -> Any:
        return ops.depend(gradient, probe(site, ticket, gradient)), ticket, site


class _WatchScalar(_Watch):
    def bprop(self, _tensor: Any, ticket: Any, site: Any, _result: Any, gradient: Any) -> Any:
        return ops.depend(gradient, probe(site, ticket, ops.reshape(gradient, (1,)))), ticket, site


watch = _Watch()
watch_scalar = _WatchScalar()
