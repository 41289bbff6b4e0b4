"""A host as discovery keeps it: what was last seen, divided as its file says."""

import asyncio
import dataclasses
import os
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path

import msgspec

from wattshed.errors import InvalidRequest
from wattshed.messages import Agent, Inventory
from wattshed.options import node_name
from wattshed.subjects import subject_token
from wattshed.units import parse_seconds, parse_watts
from wattshed_services.discovery.cards import grantable, memory_warnings, mig_warnings
from wattshed_services.discovery.config import load_config
from wattshed_services.discovery.device_registry import DeviceRegistry, load_registry, save_registry
from wattshed_services.discovery.dividing import divide
from wattshed_services.discovery.host_scan import Hardware, HostScan, read_saved
from wattshed_services.hardware import gpus
from wattshed_services.hardware.gpu import KINDS
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)


class Host:
    """Making one takes a first look and writes nothing. It raises if a file does not fit the host.

    `saved` is a file to read in place of the hardware.
    """

    def __init__(
        self, config: Path | None, saved: Path | None, scanner: gpus.Scanner = gpus.scanner
    ) -> None:
        self._config_path, self._config = config, load_config(config)
        hardware = Hardware(scanner, parse_seconds(self._config.scan.timeout))
        self._look = hardware.look if saved is None else partial(read_saved, saved)
        scan = self._look()
        simulated = scan.simulated and scan.simulated.node
        self._node = self._config.node.name or simulated or node_name()
        # A saved file is not this host's history, so it is remembered only where that is asked.
        folder = self._config.scan.state_dir or (None if saved else _default_state_dir())
        self._state = folder and Path(folder, f"{subject_token(self._node)}.json")
        self._stored, unreadable = self._recall()
        self._registry = self._stored
        self.warnings: list[str] = []
        self._take(scan)
        self.warnings += unreadable

    async def changes(self) -> AsyncIterator[Inventory]:
        """Rescan for ever, remember the cards, and give each inventory that differs."""
        told: list[str] = []
        while True:
            warnings = self.warnings + await gpus.off_loop(self._remember)
            for warning in warnings:
                if warning not in told:
                    log.warning("check this host", node=self._node, cause=warning)
            told, before = warnings, self.inventory
            await asyncio.sleep(parse_seconds(self._config.scan.interval))
            await self.rescan()
            if self.inventory != before:
                log.info("inventory changed", node=self._node, cards=len(self.inventory.cards))
                yield self.inventory

    async def rescan(self) -> None:
        """Look again. What no longer fits the files is a warning, and stops nothing."""
        try:
            scan = await gpus.off_loop(self._look)
            try:
                self._take(scan)
            except InvalidRequest as error:
                # Lost cores or memory must not keep news of the cards from going out.
                self._take(dataclasses.replace(scan, machine=self.machine))
                self.warnings.append(f"the earlier cores and memory stand: {error}")
        except InvalidRequest as error:
            self.warnings = [f"the last inventory stands: {error}"]

    def _take(self, scan: HostScan) -> None:
        seen = self._registry.identify(scan.gpus)
        if scan.simulated:
            cards = scan.simulated.cards
            registry = self._registry.with_cards(cards)
        else:
            registry = self._registry.with_gpus(seen)
            cards = list(grantable(seen, registry))
        unscanned = {KINDS[vendor] for vendor in scan.failures}
        try:
            division = divide(self._config, self._node, scan.machine, cards, registry, unscanned)
        except InvalidRequest as error:
            raise InvalidRequest(f"{self._config_path}: {error}") from None
        self.inventory = self._describe(tuple(division.agents), scan.simulated)
        self.machine, self._registry = scan.machine, division.registry
        present = {registry.name_of(gpu.id) for gpu in seen} | {card.id for card in cards}
        self.warnings = [
            *(f"cards cannot be scanned: {failure}" for failure in scan.failures.values()),
            *self._vanished(present),
            *(
                f"{c.name or c.id} is unhealthy, and gets nothing new"
                + (f": {c.fault}" if c.fault else "")
                for c in cards
                if not c.healthy
            ),
            *mig_warnings(seen, registry),
            *memory_warnings(self.inventory.cards if seen else ()),
            *division.warnings,
        ]

    def _describe(self, agents: tuple[Agent, ...], simulated: Inventory | None) -> Inventory:
        """The configuration's word on the node beats a cluster file's."""
        node, base = self._config.node, simulated or Inventory(self._node, agents[:1])
        return Inventory(
            self._node,
            agents,
            shared=self._config.resource.allocation_mode == "shared" and len(agents) > 1,
            labels=base.labels | node.labels,
            address=node.address or base.address,
            quantum=node.quantum or base.quantum,
            base_watts=base.base_watts if node.base_watts is None else parse_watts(node.base_watts),
        )

    def _vanished(self, present: set[str]) -> Iterator[str]:
        forget = f"; if it is gone for good, remove {self._state}" if self._state else ""
        seats = reversed(self._registry.seats)
        gone = {s.name: s.id for s in seats if s.name not in present and not s.parent}
        for name, card_id in gone.items():
            yield f"{name} ({card_id}) has vanished, and the other cards stay as they were{forget}"

    def _recall(self) -> tuple[DeviceRegistry, list[str]]:
        try:
            return load_registry(self._state) if self._state else DeviceRegistry(), []
        except (OSError, msgspec.DecodeError, UnicodeError) as error:
            return DeviceRegistry(), [
                f"{self._state} cannot be read ({error}); cards are named afresh"
            ]

    def _remember(self) -> list[str]:
        """Store the registry, or say why that failed."""
        registry = self._registry
        if self._state and registry.seats and registry != self._stored:
            try:
                save_registry(self._state, registry)
            except OSError as error:
                return [
                    f"{self._state} cannot be written ({error.strerror}), so a card that vanishes "
                    "before a restart can move others; set state-dir under [scan]"
                ]
            self._stored = registry
        return []


def _default_state_dir() -> str:
    if given := os.environ.get("STATE_DIRECTORY"):  # systemd's StateDirectory=
        return given.partition(":")[0]
    state_home = os.environ.get("XDG_STATE_HOME") or f"{os.environ.get('HOME', '')}/.local/state"
    return f"{state_home}/wattshed"
