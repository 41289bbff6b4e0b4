"""Reads an adoption as a workload: its allocations, and the specs to replace them by."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from wattshed._input.strict import suggest
from wattshed.errors import InvalidRequest
from wattshed.messages import AdoptedCard, AdoptedReplica, AdoptedShard, Adoption
from wattshed.units import MILLI, milliwatts, parse_bytes, parse_milli
from wattshed_services.allocator.engine.handlers import teams
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.records import (
    Allocation,
    Placed,
    Replica,
    Resources,
    Rules,
    Template,
    WorkloadStatus,
)
from wattshed_services.allocator.engine.model.workloads import replica_id, replica_number


def as_placed(leader: LeaderState, adoption: Adoption) -> Placed:
    uid, spec = adoption.uid or leader.next_uid, adoption.spec
    given = specs.template_of(spec) if spec else None
    templates = [given] if given else []
    current = {0: None}
    replicas: dict[str, Replica] = {}
    for number, adopted in zip(_numbers(uid, adoption.layout), adoption.layout, strict=True):
        is_by_spec = given and given.shards == len(adopted.shards) and not adopted.outdated
        follows = given if is_by_spec else None
        allocations = _allocations(leader, adoption, adopted, follows)
        template = follows or _like(leader, allocations, templates)
        if not given:
            current[template.revision] = None
        before = replicas.get(adopted.replaces or "")
        replica = Replica(
            *(
                replica_id(uid, number),
                before.index if before else number,
                adopted.state,
                allocations,
            ),
            replaces=adopted.replaces,
            cause="replace" if adopted.replaces else None,
            revision=template.revision,
        )
        replicas[replica.id] = replica

    there = len({replica.index for replica in replicas.values() if replica.state != "stopping"})
    wanted = there if spec is None or spec.replicas is None else spec.replicas
    issued = max(_numbers(uid, adoption.layout), default=-1) + 1
    request_ids = (adoption.request_id,) if adoption.request_id else ()
    status = WorkloadStatus(wanted, wanted, issued, request_ids, tuple(current))
    rules = specs.rules_of(spec) if spec else Rules()
    team, user = adoption.team or rules.team, adoption.user or rules.user
    rules = replace(rules, owner=adoption.owner or rules.owner, team=team, user=user)
    if adoption.uid is None:  # after a restore, its team may be gone from the facility
        teams.check(leader, rules)
    waits = not replicas and (rules.queue or rules.preemptible)
    started = None if waits else leader.wall
    status = replace(status, queued=wanted * waits, since=leader.wall, started=started)
    return Placed(
        adoption.name, uid, leader.trace_id, tuple(templates), rules, status, (*replicas.values(),)
    )


def _numbers(uid: str, layout: Sequence[AdoptedReplica]) -> list[int]:
    if not any(replica.id for replica in layout):
        return list(range(len(layout)))
    numbers = [replica_number(uid, replica.id or "") for replica in layout]
    if None in numbers:
        raise InvalidRequest(
            "replicas: ids are kept only with the uid that they were issued under; "
            "give that uid and every id, or leave the ids out"
        )
    return [number or 0 for number in numbers]


def _allocations(
    leader: LeaderState, adoption: Adoption, replica: AdoptedReplica, template: Template | None
) -> tuple[Allocation, ...]:
    """A shard's cores, memory and watts are its own, or else its spec's, or else the adoption's."""
    declared = None if adoption.watts is None else milliwatts(adoption.watts)
    common = Resources(None, parse_milli(adoption.cpus), parse_bytes(adoption.memory), (), declared)
    allocations = []
    for rank, shard in enumerate(replica.shards):
        usual = specs.groups_by_rank(template)[rank].resources if template else common
        millicores = usual.millicores if shard.cpus is None else parse_milli(shard.cpus)
        memory = usual.memory_bytes if shard.memory is None else parse_bytes(shard.memory)
        watts = usual.declared_milliwatts if shard.watts is None else milliwatts(shard.watts)
        node, agent, cards = _place(leader, shard)
        own = millicores, memory, watts, False, usual.min_gpu_milliwatts
        allocations.append(Allocation(rank, node, agent, cards, *own))
    return tuple(allocations)


def _place(
    leader: LeaderState, shard: AdoptedShard
) -> tuple[str, str, tuple[tuple[str, int], ...]]:
    """Its node, agent and cards."""
    node = leader.state.nodes.get(shard.node)
    if node is None:
        raise InvalidRequest(
            f"node: no node is named {shard.node!r}; `wattshed nodes` lists them", "not_found"
        )
    cards = [_card(node, AdoptedCard(c) if isinstance(c, str) else c) for c in shard.gpus]
    if len(dict(cards)) < len(cards):
        raise InvalidRequest(f"gpus: a card of {node.name} is listed twice; list each once")
    agents = [agent.id for agent in node.inventory.agents]
    if shard.agent is not None and shard.agent not in agents:
        hint = suggest(shard.agent, agents)
        raise InvalidRequest(
            f"agent: {node.name} has no agent {shard.agent!r}; {hint}", "not_found"
        )
    pools = {node.slots[card_id][0] for card_id, _ in cards}
    if shard.agent is not None:
        pools.add(node.pool_of(Allocation(0, node.name, shard.agent, ())))
    if len(pools or node.pools) > 1:
        raise InvalidRequest(
            f"a shard on {node.name} lies within one of the agents {', '.join(agents)}; "
            "name one, and only cards of that one"
        )
    agent = shard.agent or next(iter(pools or node.pools)).agents[0].id
    return node.name, agent, tuple(cards)


def _card(node: Node, adopted: AdoptedCard) -> tuple[str, int]:
    cards = node.inventory.cards
    known = {card.name: card for card in cards if card.name} | {card.id: card for card in cards}
    if adopted.id not in known:
        hint = suggest(adopted.id, known) if known else "it has no GPUs"
        raise InvalidRequest(f"gpus: {node.name} has no card {adopted.id!r}; {hint}", "not_found")
    card = known[adopted.id]
    if card.mig and adopted.share not in (None, card.shares):
        raise InvalidRequest(f"gpus: the MIG slice {adopted.id} is granted whole; leave out share")
    return card.id, parse_milli(adopted.share or card.shares)


def _like(
    leader: LeaderState, allocations: Sequence[Allocation], templates: list[Template]
) -> Template:
    """The template that asks for what a replica holds. It joins `templates` if it is new."""
    groups = specs.runs_of(_resources(leader, allocation) for allocation in allocations)
    on_one_node = max(Counter(allocation.node for allocation in allocations).values())
    template = Template(groups, len(templates), shards_per_node=on_one_node)
    for known in templates:
        if specs.same_template(known, template):
            return known
    templates.append(template)
    return template


def _resources(leader: LeaderState, allocation: Allocation) -> Resources:
    cards = [leader.state.nodes[allocation.node].card(card) for card, _ in allocation.cards]
    if not (cards or allocation.millicores or allocation.memory_bytes):
        raise InvalidRequest(
            f"a shard on {allocation.node} holds nothing; give gpus, cpus or memory"
        )
    shares = sum(shares for _, shares in allocation.cards)
    whole = shares == sum(parse_milli(card.shares) for card in cards)
    models = sorted({card.model.strip() for card in cards if any(map(str.isalnum, card.model))})
    return Resources(
        gpus=len(cards) if cards and whole else None,
        millicores=allocation.millicores,
        memory_bytes=allocation.memory_bytes,
        gpu_models=tuple(models),
        declared_milliwatts=allocation.declared_milliwatts,
        gpu_shares=None if whole else shares / MILLI,
        mig=cards[0].mig if cards and whole else None,
        mix_models=len(models) > 1,
    )
