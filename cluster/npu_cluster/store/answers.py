"""The stored form of the extender's answers. Only the extender writes it."""

from dataclasses import replace

import orjson
from pydantic import TypeAdapter

from npu_cluster.kube.api import Json
from npu_cluster.store.documents import VERSION, pack, read_document, validated
from npu_core.scheduling.answers import Answers

NAME = "npusched-answers"
KEY = "answers.json"
_PACKED_KEY = "answers.json.zlib.base64"
_PACK_ABOVE, _MOST_PACKED = 64 * 1024, 900 * 1024
_ANSWERS = TypeAdapter(Answers)


def read_answers(config_map: Json) -> Answers:
    key = _PACKED_KEY if _PACKED_KEY in config_map["data"] else KEY
    return validated(config_map, _ANSWERS, read_document(config_map, key))


def answers_data(answers: Answers) -> dict[str, str]:
    """If they do not fit, the end of the line is left out."""
    text = orjson.dumps({"version": VERSION} | _ANSWERS.dump_python(answers, mode="json"))
    if len(text) <= _PACK_ABOVE:
        return {KEY: text.decode()}
    if len(packed := pack(text)) <= _MOST_PACKED or not answers.waiting:
        return {_PACKED_KEY: packed}
    return answers_data(replace(answers, waiting=answers.waiting[: len(answers.waiting) // 2]))
