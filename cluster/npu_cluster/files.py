"""Reads the YAML files that people write."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any, cast

import yaml

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 200_000
# The parser's own words for these name no cause that anyone could see.
_INVISIBLE = {
    "\t": "Replace the tab there with spaces",
    "\xa0": "Replace the no-break space there, or on the line before, with a plain one",
}


class FileError(Exception):
    """The message names the file, the cause and the fix."""


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """PyYAML would let the last of two equal keys win, silently dropping the first."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_manifests(path: Path) -> list[Any]:
    """kubectl accepts a repeated key, and so do Huawei's own samples."""
    return read_documents(path, unique_keys=False)


def read_documents(path: Path, *, unique_keys: bool = True) -> list[Any]:
    """The file's YAML documents, empty ones left out."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise FileError(f"{path} is larger than {MAX_BYTES // 2**20} MiB. Split it.")
        text = raw.decode(json.detect_encoding(raw))  # YAML has JSON's encodings
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise FileError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return parse_documents(text, str(path), unique_keys=unique_keys)


def parse_documents(text: str, origin: str, *, unique_keys: bool = True) -> list[Any]:
    """The same for a text. `origin` names it in errors."""
    # A tab at the end of a line is invisible, and PyYAML refuses it.
    text = "\n".join(line.rstrip(" \t\r") for line in text.split("\n"))
    try:
        _check_size(text)
        loader = _Loader if unique_keys else yaml.CSafeLoader
        return [item for item in yaml.load_all(text, loader) if item is not None]
    except yaml.MarkedYAMLError as error:
        # libyaml puts the end of the file on a line of its own.
        line = min(error.problem_mark.line, text.count("\n")) + 1 if error.problem_mark else 1
        near = "".join(text.split("\n", line)[max(line - 2, 0) : line])
        fix = next((fix for char, fix in _INVISIBLE.items() if char in near), "Correct the YAML")
        raise FileError(f"{origin}, line {line}: {error.problem}. {fix}.") from None
    except (LookupError, AttributeError, TypeError):  # PyYAML's answer to `!!bool maybe`
        raise FileError(f"{origin} has a value that does not fit its `!!` tag. Fix it.") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        cause = str(error).splitlines()[0]
        raise FileError(f"{origin} is not valid YAML: {cause}. Correct it.") from None


def _check_size(text: str) -> None:
    """Count values as if aliases were written out, since whatever walks the result pays for them.

    A few lines of aliases can stand for billions of values. Long strings count several times.
    """
    total, sizes = 0, dict[str | None, int]()
    unfinished: list[tuple[str | None, int]] = []  # each open collection's anchor and start
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
            sizes[anchor] = total - start
        if total > MAX_VALUES or len(unfinished) > MAX_DEPTH:
            many = f"with its aliases written out, it holds over {MAX_VALUES:,} values"
            problem = many if total > MAX_VALUES else f"it is nested over {MAX_DEPTH} levels deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=cast(Any, event.start_mark))
