"""The stored form of each chip's last reading, which the operator publishes for the commands.

So a command needs neither a route to Prometheus nor its token.
"""

from dataclasses import dataclass, field

import orjson
from pydantic import TypeAdapter

from npu_cluster.kube.api import Json
from npu_cluster.store.documents import VERSION, pack, read_document, validated
from npu_core.ledger.utilisation import Percents

NAME = "npusched-utilisation"
KEY = "utilisation.json.zlib.base64"


@dataclass(frozen=True, slots=True)
class Sample:
    taken: float = 0.0
    good_until: float = 0.0  # after this, every chip is unknown
    percents: Percents = field(default_factory=dict)


_SAMPLE = TypeAdapter(Sample)


def sample_data(sample: Sample) -> dict[str, str]:
    document = {"version": VERSION} | _SAMPLE.dump_python(sample, mode="json")
    return {KEY: pack(orjson.dumps(document))}


def read_sample(config_map: Json) -> Sample:
    return validated(config_map, _SAMPLE, read_document(config_map, KEY))
