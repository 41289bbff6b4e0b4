"""A host as discovery keeps it: what was last seen, divided as its file says."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from pathlib import Path

import msgspec

from wattshed.errors import InvalidRequest
from wattshed.messages import Agent, CardReport, Inventory
from wattshed.options import node_name
from wattshed.subjects import subject_token
from wattshed.units import parse_seconds, parse_watts
from wattshed_services.discovery.cards import grantable, memory_warnings, mig_warnings
from wattshed_services.discovery.config import load_config
from wattshed_services.discovery.device_registry import DeviceRegistry, load_registry
from wattshed_services.discovery.dividing import divide
from wattshed_services.discovery.host_scan import Hardware, HostScan, read_saved
from wattshed_services.discovery.limits.host_limits import HostLimits
from wattshed_services.discovery.limits.limiter import Limiter
from wattshed_services.discovery.state_files import default_state_dir, save_state
from wattshed_services.hardware import gpus
from wattshed_services.hardware.amd_limits import AmdSmiLimits
from wattshed_services.hardware.gpu import KINDS
from wattshed_services.hardware.limit_driver import LimitDriver, boards_of
from wattshed_services.hardware.nvml_limits import NvmlLimits
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)


class Host:
    """Making one takes a first look and writes nothing. It raises if a file does not fit the host.

    `saved` is a file to read in place of the hardware. `limits` is None where this host neither
    sets power limits nor has set any.
    """

    def __init__(
        self,
        config: Path | None,
        saved: Path | None,
        scanner: gpus.Scanner = gpus.scanner,
        drivers: Mapping[str, LimitDriver] | None = None,
    ) -> None:
        self._config_path, self._config = config, load_config(config)
        self.timeout_seconds = parse_seconds(self._config.scan.timeout)
        hardware = Hardware(scanner, self.timeout_seconds)
        self._look = hardware.look if saved is None else partial(read_saved, saved)
        scan = self._look()
        simulated = scan.simulated and scan.simulated.node
        self._node = self._config.node.name or simulated or node_name()
        # A saved file is not this host's history, so it is remembered only where that is asked.
        folder = self._config.scan.state_dir or (None if saved else default_state_dir())
        self._state = folder and Path(folder, f"{subject_token(self._node)}.json")
        self._stored, unreadable = self._recall()
        self._registry = self._stored
        self.simulated = bool(simulated)
        self.limits = self._limits(Path(folder), drivers) if folder and not saved else None
        self.warnings: list[str] = []
        self._take(scan)
        self.warnings += unreadable
        if saved and not simulated and self._config.power.set_limits:
            self.warnings.append("set-limits has no effect on saved output; leave out --from")

    @property
    def inventory(self) -> Inventory:
        return self.limits.describe(self._scanned) if self.limits else self._scanned

    async def keep_limits(self) -> AsyncIterator[CardReport]:
        """Keep the cards at their limits for ever, and give a report after each round."""
        if self.limits is None:
            return
        async for outcome in self.limits.rounds():
            if self.limits.outcome.offers.keys() - outcome.offers.keys():
                await self.rescan()  # the last scan saw a card before it got its full limit back
            self.limits.outcome = outcome
            yield CardReport(self._node, outcome.revision, outcome.cards)

    async def survey_limits(self) -> None:
        """Add the ranges that the service would offer. It sets and stores nothing."""
        if self.limits:
            with contextlib.suppress(TimeoutError):  # the scan has warned of a driver that hangs
                await asyncio.wait_for(self.limits.survey(), self.timeout_seconds)
            self.warnings += self.limits.outcome.warnings

    def _limits(self, folder: Path, drivers: Mapping[str, LimitDriver] | None) -> HostLimits | None:
        # Not named for the node: the cards keep their limits when the node is renamed.
        limiter = Limiter(
            folder / "power.limits.json",
            drivers or {"nvidia": NvmlLimits(), "amd": AmdSmiLimits(self.timeout_seconds)},
        )
        enabled, stored = self._config.power.set_limits, limiter.first
        if enabled or stored.offers or stored.warnings:
            return HostLimits(limiter, enabled=enabled)
        return None

    async def changes(self) -> AsyncIterator[Inventory]:
        """Rescan for ever, remember the cards, and give each inventory that differs."""
        told: list[str] = []
        while True:
            warnings = self.warnings + await gpus.off_loop(self._remember)
            for warning in warnings:
                if warning not in told:
                    log.warning("check this host", node=self._node, cause=warning)
            told = warnings
            await asyncio.sleep(parse_seconds(self._config.scan.interval))
            before = self.inventory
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
        self._scanned = self._describe(tuple(division.agents), scan.simulated)
        if self.limits:
            self.limits.follow(boards_of(seen), self._scanned.cards)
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
                save_state(self._state, registry)
            except OSError as error:
                return [
                    f"{self._state} cannot be written ({error.strerror}), so a card that vanishes "
                    "before a restart can move others; set state-dir under [scan]"
                ]
            self._stored = registry
        return []
