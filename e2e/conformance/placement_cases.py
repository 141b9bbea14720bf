"""Seeded placement problems for every policy, and the rules that any answer to them must keep."""

from collections import Counter
from dataclasses import dataclass, field
from random import Random

POLICY = "huawei.com/schedule_policy"
SHARE = "huawei.com/scheduler.softShareDev."
A910, NPU, CORES = "huawei.com/Ascend910", "huawei.com/npu", "huawei.com/npu-core"
A310, A310P = "huawei.com/Ascend310", "huawei.com/Ascend310P"
LEVELS = ("example.com/pod", "example.com/spine")
SWITCH_WIDTH = 3


@dataclass
class Host:
    """Chips are counted from the node's first, whose id may not be 0."""

    options: dict = field(default_factory=dict)
    broken: tuple = ()
    unlinked: tuple = ()
    switch: tuple | None = None  # its number within the case, and the position under it
    name: str = ""

    @property
    def first_chip(self):
        return 8 * self.options.get("rack_slot", 0)


@dataclass
class Case:
    hardware: str
    resource: str
    hosts: list
    pods: int
    count: int
    annotations: dict = field(default_factory=dict)
    labels: dict = field(default_factory=dict)
    selector: dict = field(default_factory=dict)
    group: int = 0  # a pod of up to this many chips takes them from one ring, mesh or card
    runs: list = field(default_factory=list)  # (ranks in a run, what its hosts must agree on)
    shares_nodes: bool = False
    family: str = ""
    name: str = ""


def flat(hardware, resource, chips, sizes, group=0, node=None, **job):
    def draw(random):
        hosts = [
            Host(
                dict(node or {}),
                tuple(random.sample(range(chips), random.choice([0, 0, 1, chips // 2, chips - 1]))),
                (random.randrange(chips),) * (resource in (A910, NPU) and random.random() < 0.15),
            )
            for _ in range(random.randint(1, 3))
        ]
        pods = random.choice([1, 1, 2])
        return Case(hardware, resource, hosts, pods, random.choice(sizes), group=group, **job)

    return draw


def by_policy(name, hardware, resource, chips, sizes, group=0, node=None):
    return flat(hardware, resource, chips, sizes, group, node, annotations={POLICY: name})


def by_type(name, hardware, chips, sizes, group=0):
    return flat(hardware, A910, chips, sizes, group, selector={"accelerator-type": name})


def inference(hardware, resource, chips, sizes, group=0, **labels):
    labels = {key.replace("_", "-"): value for key, value in labels.items()}
    return flat(hardware, resource, chips, sizes, group, labels=labels, shares_nodes=True)


def whole_hosts(random, count, options):
    return [
        Host(options(at), (0,) * (random.random() < 0.1), (1,) * (random.random() < 0.08))
        for at in range(count)
    ]


def divisor(random, number):
    return random.choice([each for each in range(1, number + 1) if number % each == 0])


def super_pod(host):
    return host.options["super_pod"]


def blocks(policy, hardware, resource, chips, soft=False):
    def draw(random):
        def options(at):
            return {"chips": chips, "super_pod": random.choice([0, 0, 1, 1, 2]), "server_index": at}

        pods = random.choice([1, 2, 2, 4, 4])
        block = pods if soft else divisor(random, pods)
        case = Case(
            hardware, resource, whole_hosts(random, random.randint(3, 6), options), pods, chips
        )
        case.annotations = {POLICY: policy}
        if block < pods or random.random() < 0.7:
            case.annotations["sp-block"] = str(block * chips)
        case.labels = {"super-pod-affinity": "soft"} if soft else {}
        case.runs = [] if soft else [(block, super_pod)]
        return case

    return draw


def racks(random):
    def options(at):
        place = {"super_pod": random.choice([0, 0, 0, 1]), "rack": random.choice([0, 0, 1, 16])}
        return place | {"rack_slot": at, "server_index": at}

    pods = random.choice([1, 2, 4, 4, 6])
    block = divisor(random, pods)
    group = random.choice([size for size in (1, 2, 2, 4) if block % size == 0])
    case = Case("950", NPU, whole_hosts(random, random.randint(4, 8), options), pods, 8)
    case.annotations = {
        POLICY: "chip8-node8-ra64-sp",
        "sp-block": str(8 * block),
        "ra-block": str(8 * group),
    }
    case.runs = [(block, super_pod), (group, lambda host: (super_pod(host), host.options["rack"]))]
    if random.random() < 0.25:
        case.annotations["huawei.com/schedule_ubmemory"] = "true"
        case.runs.append((pods, lambda host: (super_pod(host), host.options["rack"] // 16)))
    return case


def multilevel(random):
    def options(at):
        spine = random.choice("aab")
        return {"labels": dict(zip(LEVELS, (spine + random.choice("01"), spine), strict=True))}

    pods = random.choice([2, 4, 4])
    top = divisor(random, pods)
    sizes = random.choice([[top], [divisor(random, top), top]])
    config = ",".join(f"level{number}={size}" for number, size in enumerate(sizes, 1))
    case = Case("910b", A910, whole_hosts(random, random.randint(4, 7), options), pods, 8)
    case.annotations = {POLICY: "multilevel", "huawei.com/affinity-config": config}
    for size, label in zip(sizes, LEVELS, strict=False):
        case.runs.append((size, lambda host, label=label: host.options["labels"][label]))
    return case


def switches(random):
    places = [(switch, at) for switch in range(3) for at in range(SWITCH_WIDTH)]
    hosts = [Host(switch=place) for place in sorted(random.sample(places, random.randint(4, 7)))]
    schema, pods = random.choice(["large-model-schema", "normal-schema"]), random.randint(2, 5)
    case = Case("910b", A910, hosts, pods, 8, {POLICY: "chip8-node8"}, {"tor-affinity": schema})
    if schema == "large-model-schema" and pods < 4:
        case.runs = [(pods, lambda host: host.switch[0])]
    return case


def soft_share(random):
    cores = random.choice([10, 30, 50, 60, 100])
    quotas = {
        "aicoreQuota": cores,
        "hbmQuota": random.choice([4000, 20000, 40000]),
        "policy": "elastic",
    }
    labels = {SHARE + key: str(value) for key, value in quotas.items()}
    hosts = [Host({"chips": 2}) for _ in range(random.randint(1, 2))]
    policy = {POLICY: "chip1-softShareDev"}
    return Case(
        "soft-share", A910, hosts, random.randint(1, 4), cores, policy, labels, shares_nodes=True
    )


def slices(random):
    count, labels = random.choice([1, 2, 3, 4, 8, 16]), {"ring-controller.atlas": "ascend-310P"}
    labels["vnpu-level"] = random.choice(["low", "high"])
    hosts = [Host({"chips": 2})]
    return Case(
        "310p-dynamic", CORES, hosts, random.randint(1, 2), count, {}, labels, shares_nodes=True
    )


ANY_OF_8, ANY_OF_16 = range(1, 9), range(1, 17)
PAIRS = (1, 2, 3, 4, 6, 8)
FAMILIES = {
    "910-module": by_type("module", "910", 8, (1, 2, 3, 4, 8), group=4),
    "chip4-node4": by_policy("chip4-node4", "910-half", A910, 4, (1, 2, 3, 4)),
    "chip1-node2": by_policy("chip1-node2", "910-card", A910, 2, (1, 2)),
    "chip8-node8": by_policy("chip8-node8", "910b", A910, 8, ANY_OF_8),
    "chip8-node16": by_policy("chip8-node16", "910b-16", A910, 16, ANY_OF_16, group=8),
    "chip2-node16": by_policy("chip2-node16", "a3", A910, 16, (*PAIRS, 16), group=2),
    "chip2-node8": by_policy("chip2-node8", "a3", A910, 8, PAIRS, group=2, node={"chips": 8}),
    "chip1-node8": by_policy("chip1-node8", "350", NPU, 8, ANY_OF_8),
    "chip1-node16": by_policy("chip1-node16", "350x16", NPU, 16, ANY_OF_16),
    "chip4-node8": by_policy("chip4-node8", "350", NPU, 8, ANY_OF_8, group=4),
    "chip4-node16": by_policy("chip4-node16", "350x16", NPU, 16, ANY_OF_16, group=4),
    "chip8-node8-850": by_policy("chip8-node8", "850", NPU, 8, ANY_OF_8),
    "310-chip": inference("310", A310, 16, ANY_OF_8, npu_310_strategy="chip"),
    "310-card": inference("310", A310, 16, (1, 2, 3, 4), 4, npu_310_strategy="card"),
    "310p": inference("310p", A310P, 8, ANY_OF_8),
    "310p-duo": inference("310p-duo", A310P, 8, (1, 2), 2, duo="true", npu_310_strategy="card"),
    "chip2-node16-sp": blocks("chip2-node16-sp", "a3", A910, 16),
    "chip2-node8-sp": blocks("chip2-node8-sp", "a3", A910, 8),
    "chip8-node8-sp": blocks("chip8-node8-sp", "850", NPU, 8),
    "soft-affinity": blocks("chip2-node16-sp", "a3", A910, 16, soft=True),
    "chip8-node8-ra64-sp": racks,
    "multilevel": multilevel,
    "nslb-1": switches,
    "nslb-2": switches,
    "soft-share": soft_share,
    "dynamic-vnpu": slices,
}


def draw(family, seed):
    case = FAMILIES[family](Random(f"{family} {seed}"))
    case.family, case.name = family, f"{family}-{seed}"
    return case


def broken_rule(case, seats):
    """`seats` maps each rank to its host and its chips' physical ids."""
    if not case.shares_nodes and len({host.name for host, _ in seats.values()}) < len(seats):
        return "two pods of a distributed job share a node"
    for size, domain in case.runs:
        if (
            len({(rank // size, domain(host)) for rank, (host, _) in seats.items()})
            > case.pods // size
        ):
            return "a run of ranks leaves its domain"
    if any(
        chip - host.first_chip in host.broken for host, chips in seats.values() for chip in chips
    ):
        return "a pod has an unhealthy chip"
    apart = len({host.options.get("super_pod") for host, _ in seats.values()}) > 1
    if apart and any(host.unlinked for host, _ in seats.values()):
        return "the job spans super-pods, and a chip has no network"
    uses = Counter((host.name, chip) for host, chips in seats.values() for chip in chips)
    if case.resource == CORES:
        return None
    if memory := case.labels.get(SHARE + "hbmQuota"):
        most = max(uses.values())
        return (
            "a shared chip is overfull"
            if most * case.count > 100 or most * int(memory) > 32768
            else None
        )
    if max(uses.values()) > 1 or uses.total() != case.pods * case.count:
        return "a pod lacks chips of its own"
    grouped = case.count <= case.group
    if grouped and any(
        len({chip // case.group for chip in chips}) > 1 for _, chips in seats.values()
    ):
        return "a pod's chips leave their ring, mesh or card"
    return None
