"""Where each make of PDU keeps its draw in SNMP, and in what unit."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from wattshed_services.telemetry.meters.values import CIRCUIT, NoReading, Raw, number
from wattshed_services.telemetry.meters.walks import (
    Oid,
    Walk,
    below,
    dotted,
    parse_oid,
    parse_snmprec,
)

Column = dict[Oid, str]
Rows = dict[Oid, Raw]
"""Draws by table index, which starts with the number of the PDU in its chain."""

_ENTERPRISES = parse_oid("1.3.6.1.4.1")
_UNKNOWN = Raw(None)


@dataclass(frozen=True)
class Table:
    """The columns to walk, under a maker's enterprise number. `rows` takes them in that order."""

    maker: int
    columns: tuple[str, ...]
    rows: Callable[..., Rows]

    @property
    def oids(self) -> list[Oid]:
        return [(*_ENTERPRISES, self.maker, *parse_oid(column)) for column in self.columns]

    def read(self, walk: Walk) -> Rows:
        return self.rows(*(below(walk, oid) for oid in self.oids))


def _unless(power: Column, status: Column, faults: Container[str]) -> Rows:
    """A row that has a status but no power is unknown too, and so is not left out of the sum."""
    return {
        index: _UNKNOWN if status.get(index, "") in faults else Raw(power.get(index))
        for index in power | status
    }


def _apc(power: Column, module: Column) -> Rows:
    if all(number(value) is None for value in power.values()):
        raise NoReading(
            "no power is metered; where a model meters only current, "
            "oid: 1.3.6.1.4.1.318.1.1.12.1.16.0 gives its estimate"
        )
    return {index: Raw(power.get(index), 10) for index in power | module}


def _raritan(value: Column, digits: Column, state: Column, available: Column) -> Rows:
    """Indexed by PDU, inlet and type of sensor."""
    active_power, unavailable, false = 5, "-1", "2"
    rows: Rows = {}
    for inlet in dict.fromkeys(index[:2] for index in value | digits):
        sensor = (*inlet, active_power)
        places = number(digits.get(sensor), most=9)
        absent = state.get(sensor) == unavailable or available.get(sensor) == false
        rows[inlet] = _UNKNOWN if absent or places is None else Raw(value.get(sensor), 10**-places)
    return rows


def _cyberpower(power: Column, module: Column) -> Rows:
    return {
        (int(number(module.get(index)) or 1), *index): Raw(power.get(index))
        for index in (power | module if power else ())
    }


def _cyberpower_old(power: Column, bank: Column) -> Rows:
    """A row for each phase (bank 0), then the same load again by bank."""
    phases = [index for index, number_of_bank in bank.items() if number_of_bank == "0"]
    return {(1, *index): Raw(power.get(index)) for index in phases or power | bank}


def _sentry4(power: Column, status: Column) -> Rows:
    # disabled, purged, reading, settle, notFound, lost, readError, noComm. An alarm still counts.
    return _unless(power, status, {"1", "2", "5", "6", "7", "8", "9", "10"})


def _sentry3(power: Column, status: Column) -> Rows:
    return _unless(power, status, {"2", "6", "7"})  # reading, readError, noComm


def _eaton(total: Column, power: Column, kind: Column, link: Column) -> Rows:
    """Indexed by place in the chain, from 0, and input. Older models have no table of totals."""
    rows: Rows = {}
    for feed in dict.fromkeys(index[:2] for index in total | power | kind):
        if number(total.get(feed)) is not None:
            rows[feed] = Raw(total[feed])
        else:
            parts = _eaton_input(below(power, feed), below(kind, feed))
            rows |= {feed + index: raw for index, raw in parts.items()}
    metered = {index[:1] for index in rows}
    lost = "1"
    rows |= {unit: _UNKNOWN for unit in link if link[unit] == lost or unit not in metered}
    return {(place + 1, *rest): raw for (place, *rest), raw in rows.items()}


def _eaton_input(power: Column, kind: Column) -> Rows:
    """The row that is the total, or else the phases: never both."""
    for index in kind:
        if kind[index] == "4" and number(power.get(index)) is not None:
            return {index: Raw(power[index])}
    phases = {index: Raw(power.get(index)) for index in kind if kind[index] in ("1", "2", "3")}
    return phases or {(): _UNKNOWN}


def _geist(power: Column, available: Column) -> Rows:
    return _unless(power, available, {"0", "2"})  # unavailable, or partly so


def _liebert(power: Column) -> Rows:
    return {index: Raw(value) for index, value in power.items()}


PROFILES: dict[str, tuple[Table, ...]] = {
    # rPDU2DeviceStatusPower, in hundredths of kW, and rPDU2DeviceStatusModule
    "apc": (Table(318, ("1.1.26.4.3.1.5", "1.1.26.4.3.1.2"), _apc),),
    "cyberpower": (
        # ePDU2PhaseStatusPower, ePDU2PhaseStatusModuleIndex
        Table(3808, ("1.1.6.4.4.1.7", "1.1.6.4.4.1.2"), _cyberpower),
        # ePDULoadStatusActivePower, ePDULoadStatusBankNumber
        Table(3808, ("1.1.3.2.3.1.1.7", "1.1.3.2.3.1.1.5"), _cyberpower_old),
    ),
    # inputTotalWatts, inputWatts, inputPowerMeasType, communicationStatus
    "eaton": (
        Table(534, ("6.6.7.3.5.1.4", "6.6.7.3.4.1.4", "6.6.7.3.4.1.2", "6.6.7.1.2.1.30"), _eaton),
    ),
    # measurementsInletSensorValue, inletSensorDecimalDigits, and the sensor's State and IsAvailable
    "raritan": (
        Table(13742, ("6.5.2.3.1.4", "6.3.3.4.1.7", "6.5.2.3.1.3", "6.5.2.3.1.2"), _raritan),
    ),
    "servertech": (
        # st4InputCordActivePower, st4InputCordActivePowerStatus
        Table(1718, ("4.1.3.3.1.3", "4.1.3.3.1.4"), _sentry4),
        # infeedPower, infeedLoadStatus
        Table(1718, ("3.2.2.1.12", "3.2.2.1.6"), _sentry3),
    ),
    "vertiv": (
        # pduTotalRealPower, pduMainAvail
        Table(21239, ("5.2.3.1.1.9", "5.2.3.1.1.5"), _geist),
        # lgpPduPsEntryPwrTotal
        Table(476, ("1.42.3.8.30.20.1.65",), _liebert),
    ),
}
"""Each make's tables, newest first. A PDU is read by the first that it has rows in."""


def watts_of(rows: Rows, unit: int | None = None) -> float:
    """All that the agent measures, or one `unit` of a chain of PDUs."""
    parts = {f"row {dotted(i)}": raw for i, raw in rows.items() if unit in (None, i[0])}
    if not parts:
        raise NoReading(f"the agent has no power reading for unit {unit}; check unit")
    return CIRCUIT.total(parts)


def custom_watts(walk: Walk, oid: Oid, scale: float) -> float:
    """One value, or the sum of a table column."""
    values = {(): walk[oid]} if oid in walk else below(walk, oid)
    if not values:
        raise NoReading(f"the agent has nothing at {dotted(oid)}; check oid")
    return CIRCUIT.total({dotted(oid + row): Raw(value, scale) for row, value in values.items()})


def watts_in(text: str) -> float:
    """The draw in a saved walk, by the profile of the maker whose objects it holds."""
    walk = parse_snmprec(text)
    failure = NoReading(f"the walk fits no profile ({', '.join(PROFILES)}); poll it with an oid")
    for tables in PROFILES.values():
        readable = (table for table in tables if below(walk, (*_ENTERPRISES, table.maker)))
        try:
            if rows := next(filter(None, (table.read(walk) for table in readable)), None):
                return watts_of(rows)
        except NoReading as none:
            failure = none
    raise failure
