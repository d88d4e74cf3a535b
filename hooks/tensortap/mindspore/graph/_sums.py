"""Finds the taps that would change how a compiled graph sums its gradients.

A tensor's gradient is a sum with one share from each user of the tensor, added in the order in
which the compiler meets those users. A tap adds up the shares of the users behind it first, so `(a
+ b) + c` may become `a + (b + c)`, which rounds differently. The graph's text shows which taps do
that.
"""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping

_NODE = re.compile(r"\s+(%\d+)\(.*?\) = (?:PrimFunc_)?(\w*)(.*?)(?: \w+_attrs: .*)?")
_OPERAND = re.compile(r"%[\w.]+|Tensor\(|\$\(")
_SITE = re.compile(r"\(Tensor\(shape=\[1\], dtype=Int32, value=\[ *(\d+)\]\)")
# Two shares give the same sum in either order.
_FEWEST_SHARES_THAT_ORDER_CHANGES = 3


@dataclasses.dataclass(frozen=True)
class SafeCoverage:
    """Says which parts of a sum a tap may cover harmlessly.

    Covering the whole sum is always safe.
    """

    over_one_share: bool = False
    over_first_shares: bool = False


@dataclasses.dataclass(frozen=True)
class _Node:
    operator: str
    operands: list[str]
    site: int | None  # This is set if the node is a probe.


@dataclasses.dataclass(frozen=True)
class _Term:
    """A term is either one share, or a tap and the terms behind it."""

    site: int | None = None
    terms: tuple[_Term, ...] = ()

    @property
    def shares(self) -> int:
        return 1 if self.site is None else sum(each.shares for each in self.terms)


class GraphText:
    def __init__(self, text: str, coverages: Mapping[int, SafeCoverage]) -> None:
        """The keys of `coverages` are the taps' sites, both for values and for gradients."""
        self._coverages = coverages
        self._graphs = [_Subgraph(part, coverages) for part in text.split("\nsubgraph @")[1:]]

    def sites(self) -> set[int]:
        """Return the sites that the compiler kept."""
        nodes = (node for graph in self._graphs for node in graph.nodes.values())
        return {node.site for node in nodes if node.site is not None}

    def regrouping_sites(self, *, is_yet_to_be_differentiated: bool) -> set[int]:
        found: set[int] = set()
        for graph in self._graphs:
            sums = graph.future_sums() if is_yet_to_be_differentiated else ()
            for terms in (*graph.sums(), *sums):
                total = sum(each.shares for each in terms)
                if total >= _FEWEST_SHARES_THAT_ORDER_CHANGES:
                    found.update(self._regrouping(terms, 0, total))
        return found

    def _regrouping(self, terms: tuple[_Term, ...], before: int, total: int) -> Iterator[int]:
        for term in terms:
            if term.site is not None:
                coverage = self._coverages[term.site]
                if not (
                    term.shares == total
                    or (coverage.over_one_share and term.shares == 1)
                    or (coverage.over_first_shares and before == 0)
                ):
                    yield term.site
                yield from self._regrouping(term.terms, before, total)
            before += term.shares


class _Subgraph:
    def __init__(self, text: str, taps: Mapping[int, SafeCoverage]) -> None:
        self.nodes: dict[str, _Node] = {}
        self._taps = taps
        # Probes don't count as users.
        self._users: dict[str, list[str]] = collections.defaultdict(list)
        for line in text.splitlines():
            if (match := _NODE.fullmatch(line)) is None:
                continue
            name, operator, rest = match.groups()
            site = _SITE.match(rest) if operator == "Custom" and "/_probes.py" in line else None
            node = _Node(operator, _OPERAND.findall(rest), int(site[1]) if site else None)
            self.nodes[name] = node
            for operand in node.operands if site is None else ():
                if operand.startswith("%"):
                    self._users[operand].append(name)

    def sums(self) -> Iterator[tuple[_Term, ...]]:
        for node in self.nodes.values():
            if node.operator == "AddN":
                yield self._addends(node)

    def future_sums(self) -> Iterator[tuple[_Term, ...]]:
        """Yield the sum that will make up each tensor's gradient."""
        for name in list(self._users):
            yield self._shares_of(name)

    def _addends(self, addition: _Node) -> tuple[_Term, ...]:
        addends = self.nodes.get(addition.operands[0]) if addition.operands else None
        if addends is None or addends.operator != "MakeTuple":
            return (_Term(),)
        return tuple(term for each in addends.operands for term in self._terms_of(each))

    def _terms_of(self, name: str, *, is_behind_tap: bool = False) -> tuple[_Term, ...]:
        """Return a node's terms.

        A sum with one user is flattened, as the compiler would do without taps.
        """
        node = self.nodes.get(name)
        has_one_user = len(self._users.get(name, ())) == 1
        if node is not None and node.operator == "AddN" and (has_one_user or is_behind_tap):
            return self._addends(node)
        if node is not None and has_one_user and (site := self._tap_site(node)) is not None:
            return (_Term(site, self._terms_of(node.operands[0], is_behind_tap=True)),)
        return (_Term(),)

    def _shares_of(self, name: str) -> tuple[_Term, ...]:
        sites = ((user, self._tap_site(self.nodes[user])) for user in self._users.get(name, ()))
        return tuple(
            _Term() if site is None else _Term(site, self._shares_of(user) or (_Term(),))
            for user, site in sites
        )

    def _tap_site(self, node: _Node) -> int | None:
        ticket = (
            self.nodes.get(node.operands[-1])
            if node.operator == "Depend" and node.operands
            else None
        )
        while ticket is not None and ticket.operator == "StopGradient":
            ticket = self.nodes.get(ticket.operands[0])
        return ticket.site if ticket is not None and ticket.site in self._taps else None
