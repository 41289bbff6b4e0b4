"""Checks what a capacity query supposes against the live hall, and makes a facility of it."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from itertools import count, islice

from msgspec.structs import replace

from wattshed._input.strict import suggest
from wattshed.errors import InvalidRequest
from wattshed.messages import Budget, Hold, Inventory
from wattshed.messages._base import check_range
from wattshed.messages.capacity import MOST_ADDED_CARDS, AddedNodes, CapacityQuery
from wattshed.names import HIERARCHY, LOCATION, domains_of, level_of
from wattshed.units import counted, format_watts, parse_watts
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.warnings import matches_no_node
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.store.facility import by_domain, stored_hold


class WhatIf:
    """The `facility` and the `added` nodes of a query, with a sentence for each change."""

    def __init__(self, leader: LeaderState, query: CapacityQuery) -> None:
        self._leader, self._query = leader, query
        self.facility = leader.index.facility.copy()
        self.added: list[Inventory] = []
        self.sentences: list[str] = []
        self._with_new_nodes: dict[str, None] = {}
        self._numbers, self._cards = count(1), 0
        for nodes in query.nodes:
            self._add(nodes)
        self._set_caps()
        for domain in query.lift:
            self._lift(domain)
        for hold in (single for asked in query.holds for single in by_domain(asked)):
            self._hold(hold)

    def warnings(self, index: ClusterIndex) -> Iterator[str]:
        """Of the index that has taken all this in."""
        for name in {**self._query.caps, **self._with_new_nodes}:
            if (cap := index.power.caps.get(index.domains.by_name[name])) is None:
                continue
            if (over := -index.power.headroom.item(cap.index)) > 0:
                yield f"{name} would be {format_watts(to_watts(over))} over its limit already"
            if name in self._query.caps and cap.is_timed:
                yield f"a timed cap keeps {name} at {format_watts(cap.cap_watts)}; try lifting it"
        if any(hold.drain for hold in self._query.holds):
            yield "a drain counts as a hold: the work that it would move stays where it is"

    def _set_caps(self) -> None:
        settings = self.facility.settings
        budgets = dict(settings.budgets)
        for name, watts in self._query.caps.items():
            self._check_has_nodes("cap", name)
            old = budgets.get(name)
            budgets[name] = replace(old, cap_watts=watts) if old else Budget(watts)
            was = f"in place of {parse_watts(old.cap_watts):,.10g} W" if old else "and had no cap"
            self.sentences.append(f"{name} is capped at {parse_watts(watts):,.10g} W, {was}")
        if self._query.caps:
            self.facility.settings = replace(settings, budgets=budgets)

    def _lift(self, domain: str) -> None:
        holds = self.facility.holds
        if not (lifted := [hold.id for hold in holds.values() if hold.domain == domain]):
            held = sorted({hold.domain for hold in holds.values()})
            hint = suggest(domain, held) if held else "nothing is held, so leave it out"
            raise InvalidRequest(f"lift: {domain} has no hold or timed cap; {hint}", "not_found")
        for hold_id in lifted:
            del holds[hold_id]
        self.sentences.append(f"{domain} has no hold and no timed cap")

    def _hold(self, hold: Hold) -> None:
        self._check_has_nodes("hold", hold.domain)
        now, hold_id = datetime.fromtimestamp(self._leader.wall, UTC), next(self._numbers)
        stored = stored_hold(hold, f"supposed {hold_id}", "operator", now)
        self.facility.holds[stored.id] = stored
        self.sentences.append(f"{hold.domain} is {'out' if hold.feed_out else 'held'}")

    def _add(self, asked: AddedNodes) -> None:
        index = self._leader.index
        if (like := index.by_name.get(asked.like)) is None:
            raise InvalidRequest(
                f"like: no node is named {asked.like!r}; `wattshed nodes` lists them", "not_found"
            )
        self._cards += asked.count * len(like.slots)
        check_range("the number of added cards", self._cards, 0, MOST_ADDED_CARDS)
        labels = {key: value for key, value in self._labels(asked).items() if value}
        *places, _ = domains_of(like.name, labels)
        for name in places:
            is_capped = name in self._query.caps or name in self.facility.settings.budgets
            if not (is_capped or self._has_nodes(name)):
                raise InvalidRequest(
                    f"{matches_no_node(self._leader, 'label', name)} "
                    f"(to try a new {level_of(name)}, give it a cap as well)",
                    "not_found",
                )
        self._with_new_nodes.update(dict.fromkeys(places))
        agents = tuple(
            replace(
                agent,
                gpus=tuple(replace(c, healthy=True, fault=None, used=0) for c in agent.gpus),
            )
            for agent in like.inventory.agents
        )
        inventory = replace(like.inventory, agents=agents, labels=labels)
        names = self._free_names(index.by_name)
        self.added += [replace(inventory, node=name) for name in islice(names, asked.count)]
        where = f" in {', '.join(places)}" if places else ""
        where += "".join(f", with {k}={v}" for k, v in asked.labels.items() if k not in LOCATION)
        self.sentences.append(f"{counted(asked.count, 'more node')} like {like.name}{where}")

    def _labels(self, asked: AddedNodes) -> dict[str, str]:
        """In another domain, they have what is around it, and nothing within the old one."""
        index = self._leader.index
        labels = dict(index.domains.of[index.by_name[asked.like]].labels)
        moved = [key for key in HIERARCHY if asked.labels.get(key) not in (None, labels.get(key))]
        if moved:
            level = moved[-1]
            depth = LOCATION.index(level) + 1
            labels.update(dict.fromkeys(LOCATION[depth:], ""))
            domain = index.domains.by_name.get(f"{level}:{asked.labels[level]}")
            if domain and domain.nodes:
                theirs = index.domains.of[min(domain.nodes, key=lambda node: node.name)].labels
                shared = LOCATION if level == "rack" else LOCATION[:depth]
                labels.update((key, theirs.get(key, "")) for key in shared)
        return labels | asked.labels

    def _free_names(self, taken: Collection[str]) -> Iterator[str]:
        return (name for n in self._numbers if (name := f"added-{n}") not in taken)

    def _has_nodes(self, name: str) -> bool:
        domain = self._leader.index.domains.by_name.get(name)
        return name in self._with_new_nodes or bool(domain and domain.all_nodes)

    def _check_has_nodes(self, what: str, name: str) -> None:
        if not self._has_nodes(name):
            raise InvalidRequest(matches_no_node(self._leader, what, name), "not_found")
