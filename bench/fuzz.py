"""Fuzzes our own parsers with atheris: `make fuzz`. It is not part of CI.

The first byte of an input picks the parser. Any exception but its documented refusal is a fault.
"""

import contextlib
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["npu_core", "npu_cluster", "npu_cli"]):
    from npu_cli.doctor import volcano
    from npu_cluster import files, settings
    from npu_cluster.decode import annotations, device_infos, objects, reports
    from npu_cluster.kube import deep_json
    from npu_cluster.store import documents, gang_state, quarantine, schedule
    from tests.cluster import oddities, test_oddities

ROOT = Path(__file__).parents[1]
NPUS = {oddities.NPU}
SETTINGS = "graceOverTime: 9\nqueues: {a: {deserved: 8}}\nhardware: [{name: x, chips: 8}]"
VOLCANO = "actions: a\nconfigurations: [{name: i, arguments: {super-pod-size: '8'}}]"
DEVICES = oddities.node("n0")[1]["data"]["DeviceInfoCfg"]


def _settings(text):
    for document in files.parse_documents(text, "input"):
        # A weigher's path is imported, by design.
        if isinstance(document, dict) and "weighers" not in document:
            settings.check_settings(document, "input")


def _nested(text):
    """Cutting must not change how any other text is read."""
    with contextlib.suppress(ValueError, RecursionError):
        expected = deep_json.orjson.loads(text)
        deep = "[" * 1100 + "]" * 1100
        page = f'{{"items":[{{"metadata":{{}},"a":{text}}},{{"metadata":{{}},"a":{deep}}}]}}'
        first, second = deep_json.decode(page.encode())["items"]
        assert deep_json.is_too_deep(second)
        assert deep_json.is_too_deep(first) or first["a"] == expected


def _stored(read, key):
    return lambda text: read({"metadata": {"name": "x", "namespace": "y"}, "data": {key: text}})


def _labels(text):
    """Lines of `key=value`, as a pod's labels and annotations."""
    marks = dict(line.partition("=")[::2] for line in text.split("\n"))
    pod = oddities.stored(
        ("v1", "Pod"), "p", oddities.kinds.template(), labels=marks, annotations=marks
    )
    cache = test_oddities.Feed()
    cache.send(pod)
    dict(cache.gangs)


LABELS = "sp-block=8\nnpusched.io/time-limit=4h\nhuawei.com/affinity-config=level1=2,level2=4"
STATE = json.loads((ROOT / "tests/recovery/stored_by_965afd3/moving.json").read_text())
Refused = (files.FileError, settings.SettingsError)
# Each parser, how it refuses, and an input that it takes.
PARSERS = [
    (lambda text: objects.amount("cpu", text), ValueError, "1.5e3"),
    (annotations.read_chips, ValueError, "Ascend910-0,Ascend910-1"),
    (annotations.read_cores, ValueError, "0-vir02"),
    (device_infos.read_device_infos, (), '{"npu-8": {"DeviceID": 0, "IP": ""}}'),
    (
        lambda text: reports.read_devices(reports.unwrap(text, "DeviceInfo", True), NPUS),
        ValueError,
        DEVICES,
    ),
    (reports.read_status, ValueError, '{"NodeStatus": "Healthy", "FaultLevel": ""}'),
    (lambda text: reports.read_switches({"tor_info": text}), ValueError, '{"tor_count": 1}'),
    (_nested, (), json.dumps({"a": ['"[', {"\\": 1}]})),
    (_labels, (), LABELS),
    (_settings, Refused, SETTINGS),
    (lambda text: volcano.convert(files.parse_documents(text, "f"), "f"), Refused, VOLCANO),
    (
        _stored(gang_state.read_state, "state.json"),
        documents.StateError,
        STATE["data"]["state.json"],
    ),
    (_stored(quarantine.read_records, quarantine.KEY), documents.StateError, '{"version": 1}'),
    (_stored(schedule.read_schedule, schedule.KEY), documents.StateError, '{"version": 1}'),
]


def try_input(data):
    if data:
        parse, refusal, _ = PARSERS[data[0] % len(PARSERS)]
        with contextlib.suppress(refusal):
            parse(data[1:].decode(errors="replace"))


if __name__ == "__main__":
    with TemporaryDirectory() as corpus:
        for number, (_, _, sample) in enumerate(PARSERS):
            Path(corpus, str(number)).write_bytes(bytes([number]) + sample.encode())
        atheris.Setup([sys.argv[0], "-timeout=5", *sys.argv[1:], corpus], try_input)
        atheris.Fuzz()
