"""A placement as its controller sees it: with all that a launch needs, and its explanation."""

from wattshed.messages import Decision, GrantedCard, Replica, Shard
from wattshed.units import MILLI, format_milli, parse_bytes, parse_milli
from wattshed_services.allocator.engine.handlers import environment
from wattshed_services.allocator.engine.records import Grant, Miss, Placed, StoredReplica
from wattshed_services.allocator.engine.search.wording import rejections
from wattshed_services.allocator.engine.state import State

_REPLICAS_EXPLAINED = 32
"""Past these, a replica's own rejections are had by asking `explain` for it."""


def decision(state: State, placed: Placed, about: StoredReplica | None = None) -> Decision:
    """Its `rejections` are those of the replica `about`, or of the first."""
    several = len(placed.replicas) > 1
    about = about or next(iter(placed.replicas), None)
    return Decision(
        workload=placed.spec.name,
        uid=placed.uid,
        accepted=True,
        trace_id=placed.trace_id,
        replicas=tuple(
            _replica(state, placed, replica, explained=several and i < _REPLICAS_EXPLAINED)
            for i, replica in enumerate(placed.replicas)
        ),
        rejections=rejections(about.misses if about else ()),
        owner=placed.spec.owner,
        orphaned=placed.standing.orphaned,
    )


def refusal(
    name: str, owner: str | None, misses: tuple[Miss, ...], trace_id: str | None
) -> Decision:
    return Decision(name, None, False, trace_id, rejections=rejections(misses), owner=owner)


def _replica(state: State, placed: Placed, replica: StoredReplica, explained: bool) -> Replica:
    return Replica(
        id=replica.id,
        state=replica.state,
        replaces=replica.replaces,
        shards=tuple(_shard(state, placed, grant) for grant in replica.shards),
        degraded=any(_degraded(state, grant) for grant in replica.shards),
        rejections=rejections(replica.misses) if explained else (),
    )


def _degraded(state: State, grant: Grant) -> bool:
    node = state.nodes[grant.node]
    return node.state == "lost" or not all(node.card(card).healthy for card, _ in grant.cards)


def _shard(state: State, placed: Placed, grant: Grant) -> Shard:
    node = state.nodes[grant.node]
    cards = [node.card(card_id) for card_id, _ in grant.cards]
    granted = []
    for card, (_, shares) in zip(cards, grant.cards, strict=True):
        memory = card.memory_bytes and card.memory_bytes * shares // parse_milli(card.shares)
        granted.append(GrantedCard(card.id, format_milli(shares), card.model, card.vendor, memory))
    return Shard(
        rank=grant.rank,
        node=node.name,
        agent=grant.agent,
        address=node.inventory.address,
        gpus=tuple(granted),
        cpus=parse_milli(placed.spec.cpus) / MILLI,
        cores=node.pool_of(grant).agents[0].cores,
        memory_bytes=parse_bytes(placed.spec.memory),
        env=environment.by_id(node, cards),
        env_by_index=environment.by_index(node, cards),
    )
