"""kube-scheduler's extender protocol. JSON keys are Go's field names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import orjson
from pydantic import BaseModel, Field, ValidationError

from npu_cluster.decode.refusals import OURS
from npu_cluster.kube.api import Json

# kube-scheduler parses and tallies each one for every refused pod.
MAX_NODE_REASONS = 128

Model = TypeVar("Model", bound=BaseModel)


class BadRequest(Exception):
    pass


class Busy(Exception):
    """The pod should be tried again shortly."""


class _Name(BaseModel):
    name: str


class _Named(BaseModel):
    metadata: _Name


class _NodeList(BaseModel):
    items: list[Json] | None = None


class Offer(BaseModel):
    """The body of `filter` and `prioritize`."""

    pod: Json = Field(alias="Pod")
    nodes: _NodeList | None = Field(None, alias="Nodes")
    node_names: list[str] | None = Field(None, alias="NodeNames")

    def names(self) -> list[str]:
        if self.node_names is not None:
            return self.node_names
        if self.nodes is None:
            raise BadRequest("it has neither NodeNames nor Nodes")
        return [_checked(_Named, item, "Nodes").metadata.name for item in self.nodes.items or ()]


class Bind(BaseModel):
    name: str = Field(alias="PodName", min_length=1)
    namespace: str = Field(alias="PodNamespace", min_length=1)
    uid: str = Field(alias="PodUID")
    node: str = Field(alias="Node", min_length=1)


@dataclass(frozen=True)
class FilterAnswer:
    nodes: Sequence[str] = ()
    reason: str = ""  # for refused nodes that have none of their own
    reasons: Mapping[str, str] = field(default_factory=dict)
    permanent: bool = False


def parse(model: type[Model], body: bytes) -> Model:
    try:
        return _checked(model, orjson.loads(body), "")
    except orjson.JSONDecodeError as error:
        raise BadRequest(f"it is not JSON: {error}") from None


def _checked(model: type[Model], value: object, place: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join(filter(None, (place, *map(str, first["loc"])))) or "the body"
        cause = "should be an object" if first["type"] == "model_type" else first["msg"]
        raise BadRequest(f"{path}: {cause}") from None


def filter_result(offer: Offer, names: list[str], verdict: FilterAnswer) -> Json:
    failed: dict[str, str] = {}
    if verdict.reason or verdict.reasons:
        passed = set(verdict.nodes)
        reasons = ((n, verdict.reasons.get(n, verdict.reason)) for n in names if n not in passed)
        failed = dict(islice(((n, OURS + why) for n, why in reasons if why), MAX_NODE_REASONS))
    result: Json = {
        "NodeNames": list(verdict.nodes),
        "FailedNodes": {} if verdict.permanent else failed,
        "FailedAndUnresolvableNodes": failed if verdict.permanent else {},
        "Error": "",
    }
    if offer.node_names is None and offer.nodes:
        items = dict(zip(names, offer.nodes.items or (), strict=True))
        result |= {"NodeNames": None, "Nodes": {"items": [items[n] for n in verdict.nodes]}}
    return result
