"""Everything that is known about one node, as JSON and as text."""

from collections.abc import Iterator
from typing import Any

from rich.table import Table

from npu_cli import common
from npu_cli.accounting.formats import percent
from npu_cli.accounting.periods import rfc3339
from npu_cli.views.booked import bookings, describe_booking, paused
from npu_cli.views.names import job_names
from npu_cli.views.utilisation import current_sample, describe_rows, utilisation_view
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.maintenance import drain_time, is_cordoned
from npu_core.health import SLOW_NETWORK_CODES, Devices
from npu_core.ledger.levels import is_for_queue
from npu_core.masks import ids_of
from npu_core.nodes import Node
from npu_core.recovery.quarantine import Quarantine, QuarantineRecord, in_force
from npu_core.recovery.track_record import remembered
from npu_core.text import printable

Json = dict[str, Any]

RECENT_INCIDENTS = 10
MAX_SHOWN = 200  # characters of a reason that someone wrote on the Node


def quarantines(cache: ClusterCache, node: str, now: float) -> list[Quarantine]:
    record = cache.states.node_records.get(node)
    return in_force(record, now) if record else []


def view(cache: ClusterCache, name: str, now: float) -> Json:
    node, gangs = cache.nodes()[name], cache.gangs
    devices, barred = cache.health(name).devices or Devices(), quarantines(cache, name, now)
    ids = {
        *(tenant.job for tenant in node.tenants),
        *(each.holder for each in node.reservations if each.purpose != "booking"),
    }
    names = job_names((i, gangs[i].name if i in gangs else "") for i in ids if i)
    due, record = drain_time(cache, name), cache.states.node_records.get(name, QuarantineRecord())
    check, suspect = record.check, cache.inventory.machines[name].suspect
    sample = current_sample(cache)
    read = (
        {n: round(p / 100, 4) for n, p in sample.percents.get(name, {}).items()} if sample else {}
    )
    return {
        "name": name,
        "resource": node.resource,
        "superPod": node.super_pod if node.super_pod >= 0 else None,
        "ready": node.ready,
        "withheld": node.withheld if node.resource and node.withheld else None,
        "cordoned": is_cordoned(cache, name),
        "switch": cache.health(name).switch,
        "drain": None if due is None else rfc3339(due),
        "bookings": bookings(cache, name),
        "paused": paused(cache),
        "chips": [
            _chip(node, devices, barred, names, chip) | {"utilisation": read.get(chip)}
            for chip in ids_of(node.chips)
        ],
        "utilisation": utilisation_view(cache, sample, [node]),
        "jobs": [
            {
                "job": tenant.job,
                "name": names[tenant.job],
                "pod": gangs.pods[tenant.key].name,
                "rank": gangs[tenant.job].ranks.get(tenant.key),
                "chips": list(ids_of(tenant.chips)),
                "terminating": tenant.terminating,
            }
            for tenant in node.tenants
            if tenant.chips or tenant.shape.resource
        ],
        "faults": [
            {
                "chip": f.chip,
                "type": f.fault_type,
                "code": f.fault_code,
                "handling": f.fault_handling,
            }
            for f in devices.faults
        ],
        "quarantine": [
            {"chip": each.chip, "reason": each.reason, "until": rfc3339(each.until)}
            for each in barred
        ],
        "suspect": None if suspect is None else suspect[:MAX_SHOWN],
        "slowNetwork": cache.health(name).reports(SLOW_NETWORK_CODES),
        "faultScore": node.fault_score,
        "record": [
            {"time": rfc3339(mark.at), "cause": mark.cause}
            for mark in reversed(remembered(record.marks, now))
        ],
        "failedCheck": {"problem": check.problem, "retry": rfc3339(check.retry or now)}
        if check.problem
        else None,
        "incidents": sorted(_incidents(cache, name), key=lambda each: each["detected"])[
            : -RECENT_INCIDENTS - 1 : -1
        ],
    }


def _chip(
    node: Node, devices: Devices, barred: list[Quarantine], names: dict[str, str], chip: int
) -> Json:
    bit = 1 << chip
    users = sorted({names[tenant.job] for tenant in node.tenants if tenant.chips & bit})
    kept = [each for each in node.reservations if each.chips.get(node.name, 0) & bit]
    held = sorted(names[each.holder] for each in kept if each.purpose != "booking")
    booked = node.free & bit and any(is_for_queue(each) and each.has_begun for each in kept)
    health = {
        "unhealthy": devices.unhealthy & bit,
        "recovering": devices.recovering & bit,
        "quarantined": any(each.chip == chip for each in barred),
        "network-unhealthy": (node.network_unhealthy or 0) & bit,
        "sub-healthy": devices.sub_healthy & bit,
    }
    use = {
        "used": users,
        "held": held,
        "booked": booked,
        "free": node.free & bit,
        "releasing": node.draining & bit,
    }
    return {
        "id": chip,
        "health": next((word for word, applies in health.items() if applies), "healthy"),
        "use": next((word for word, applies in use.items() if applies), "unavailable"),
        "jobs": users or held,
    }


def _incidents(cache: ClusterCache, node: str) -> Iterator[Json]:
    for state in cache.states.by_gang.values():
        for record in state.records:
            if culprit := next((each for each in record.culprits if each.node == node), None):
                yield {
                    "job": state.gang_id,
                    "name": f"{state.gang_id.partition('/')[0]}/{state.name}",
                    "detected": rfc3339(record.detected),
                    "cause": culprit.reason,
                    "detail": culprit.detail,
                }


def show(node: Json) -> None:
    where = "" if node["superPod"] is None else f", super-pod {node['superPod']}"
    chips = f"{len(node['chips'])} x {node['resource']}" if node["resource"] else "no NPUs"
    common.say(f"{node['name']}: {chips}{where}")
    for line in conditions(node):
        common.say(line)
    if node["paused"]:
        common.say(node["paused"])
    rows = [chip | {"utilisation": percent(chip["utilisation"])} for chip in node["chips"]]
    _table(
        "chips", rows, "id", "health", "use", "jobs", *["utilisation"] * bool(node["utilisation"])
    )
    _table("jobs", node["jobs"], "name", "pod", "rank", "chips")
    for key, rows in (node["utilisation"] or {}).items():
        if rows:
            common.say(f"Utilisation here, by {key.removesuffix('s')}:")
        for line in describe_rows(rows):
            common.say(f"  {line}")
    _table("faults", node["faults"], "chip", "type", "code", "handling")
    _table("record", node["record"], "time", "cause")
    _table("incidents", node["incidents"], "detected", "name", "cause", "detail")


def conditions(node: Json) -> Iterator[str]:
    if node["withheld"]:
        yield f"It takes no new NPU pods: {node['withheld']}."
    if failed := node["failedCheck"]:
        yield f"Its last check failed. {printable(failed['problem'])}."
        yield f"  Next attempt: {failed['retry']}, or on `npusched node {node['name']} --lift`"
    if node["suspect"] is not None:
        yield f"It is suspect, so jobs take it last: {printable(node['suspect'])}"
        yield f"  To lift that: `npusched node {node['name']} --lift`"
    if node["slowNetwork"]:
        yield "Its network is reported slow, so jobs take it last."
    if node["switch"] == "SubHealthy":
        yield "Its switch is sub-healthy."
    if node["drain"]:
        yield f"It is drained from {node['drain']}; `npusched undrain {node['name']}` ends that."
    elif node["cordoned"]:
        yield "It is cordoned."
    for each in node["bookings"]:
        yield f"It is booked, as {each['name']}, {describe_booking(each)}"
    for each in node["quarantine"]:
        whole = each["chip"] is None
        what, option = (
            ("The node", "") if whole else (f"Chip {each['chip']}", f" --chip {each['chip']}")
        )
        yield f"{what} is in quarantine until {each['until']}, because {each['reason']}."
        yield f"  To lift it: `npusched node {node['name']} --lift{option}`"


def _table(title: str, rows: list[Json], *columns: str) -> None:
    def cell(value: object) -> str:
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        return "-" if text in (None, "") else printable(str(text))

    if rows:
        table = Table(box=None, pad_edge=False)
        for column in columns:
            table.add_column(column, overflow="fold")
        for row in rows:
            table.add_row(*(cell(row[column]) for column in columns))
        common.say(f"{title.capitalize()}:")
        common.console().print(table)
