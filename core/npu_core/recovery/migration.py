"""State from the first release, which gave some gangs other ids and kept services whole."""

from collections.abc import Sequence
from dataclasses import replace

from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.reservations import for_recovery
from npu_core.recovery.state import GangState, Incident, IncidentPod, Record
from npu_core.workloads import Gang


def former_id(gang: Gang) -> str | None:
    """The id that Volcano and the first release took from its PodGroup, if that is not its id now.

    The replicas of a service share one automatic PodGroup, whose state goes to the first of them.
    """
    former, first = f"{gang.namespace}/{gang.pod_group}", gang.id == gang.workload.id
    if not gang.pod_group or former in (gang.id, gang.workload.id):
        return None
    return former if first or not _is_automatic(former) else None


def heir_of(state: GangState, gang: Gang) -> GangState | None:
    """State that is stored under another id, as it should be stored for the gang's workload."""
    if _is_automatic(state.gang_id):
        gang_id, workload = gang.workload.id, ""  # it may still have to be divided
    elif state.gang_id == former_id(gang):
        gang_id, workload = gang.id, gang.workload.id
    else:
        return None
    kept = state.reservation and replace(state.reservation, holder=gang_id)
    return replace(state, gang_id=gang_id, workload=workload, reservation=kept)


def merge(known: GangState, other: GangState) -> GangState:
    """One state from two that the first release kept for one workload. Merging again adds nothing.

    That release knew a pod by its owner until Volcano's controller gave it a PodGroup.
    """
    added = [record for record in other.records if record not in known.records]
    return replace(
        known if known.incident else other,
        total=known.total + (other.total if added else 0),
        charged=max(known.charged, other.charged),
        budget=other.budget if known.budget is None else known.budget,
        records=tuple(sorted((*known.records, *added), key=lambda record: -record.detected)),
    )


def _is_automatic(gang_id: str) -> bool:
    return gang_id.partition("/")[2].startswith("podgroup-")


def is_for_whole_service(state: GangState, gang: Gang) -> bool:
    return not state.workload and state.uid == gang.uid and not gang.alone


def split(state: GangState, replicas: Sequence[Gang]) -> dict[str, GangState]:
    """Each record, charge and held chip goes to the replica that it concerns, else to the first.

    So the totals of the service stay as they were. Replicas that get nothing are left out.
    """
    first = replicas[0]
    known = {key: gang for gang in replicas for pod in gang.pods for key in (pod.uid, pod.name)}

    def replica_of(key: str, name: str, rank: int) -> Gang:
        """Ranks used to run through the whole service."""
        index = rank // max(first.npu_pods, 1)
        by_rank = replicas[index] if 0 <= index < len(replicas) else first
        return known.get(key) or known.get(name) or by_rank

    members: dict[str, list[IncidentPod]] = {}
    for member in state.incident.members if state.incident else ():
        gang = replica_of(member.uid, member.name, member.rank)
        rank = member.rank % gang.npu_pods if gang.npu_pods > 1 <= member.rank else member.rank
        members.setdefault(gang.id, []).append(
            replace(member, rank=gang.ranks.get(member.uid, rank))
        )
    records: dict[str, list[Record]] = {}
    for record in state.records:
        culprit = record.culprits[0] if record.culprits else None
        gang = replica_of(culprit.pod, culprit.pod, culprit.rank) if culprit else first
        records.setdefault(gang.id, []).append(record)

    shares = {
        gang.id: _share(state, gang, members.get(gang.id, []), records.get(gang.id, []))
        for gang in replicas
        if gang is first or gang.id in members or gang.id in records
    }
    others = [share for gang_id, share in shares.items() if gang_id != first.id]
    shares[first.id] = replace(
        shares[first.id],
        total=max(state.total - sum(share.total for share in others), 0),
        charged=max(state.charged - sum(share.charged for share in others), 0),
    )
    return shares


def _share(
    state: GangState, gang: Gang, members: list[IncidentPod], records: list[Record]
) -> GangState:
    incident = state.incident and _part_of(state.incident, gang, members)
    kept = None
    if state.reservation and incident and incident.is_fault:
        kept = for_recovery(None, gang, incident, RecoveryPolicy())
        kept = replace(kept, until=state.reservation.until)
    return replace(
        GangState.of(gang),
        total=sum(record.published for record in records),
        budget=state.budget,
        charged=sum(record.charged for record in records),
        incidents=state.incidents,
        crashes=state.crashes if records else 0,
        handled=state.handled,
        exit_signalled=state.exit_signalled and bool(incident),
        reservation=kept,
        incident=incident,
        records=tuple(records),
        last_move=state.last_move,
    )


def _part_of(incident: Incident, gang: Gang, members: list[IncidentPod]) -> Incident | None:
    """A healthy replica that the restart has not reached yet is spared."""
    live = {pod.uid for pod in gang.bound}
    faulty = any(member.reason for member in members)
    if not faulty and all(member.uid in live or not member.target for member in members):
        return None
    return replace(incident, members=tuple(members), charged=incident.charged and faulty)
