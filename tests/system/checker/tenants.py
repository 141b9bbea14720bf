"""No namespace's status may name a job of another namespace."""

import base64
import re
import zlib

from tests.system.models.api_server import key_of


def judge_status(facts, change):
    if change.writer != "operator" or not change.new or key_of(change.new)[1] != "npusched-status":
        return
    namespace, data = key_of(change.new)[0], change.new["data"]
    text = " ".join(
        zlib.decompress(base64.b64decode(value)).decode() if key.endswith(".base64") else value
        for key, value in data.items()
    )
    for name, workload in facts.workloads.items():
        # A name with a digit is no English word, so it must not be there even on its own.
        before = r"\b" if re.search(r"\d", name) else "/"
        foreign = key_of(workload)[0] != namespace and name in text
        if foreign and re.search(rf"{before}{name}\b", text):
            facts.flag("privacy", f"the status of {namespace} names {name}")
