"""Reads the YAML files that people write."""

import codecs
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml


class FileError(Exception):
    """The message names the file, the cause and the fix."""


class _Loader(yaml.SafeLoader):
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


def read_documents(path: Path, *, unique_keys: bool = True) -> list[Any]:
    """The file's YAML documents, empty ones left out."""
    try:
        raw = path.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if wide else "utf-8-sig")
        # A tab at the end of a line is invisible, and PyYAML refuses it.
        text = "\n".join(line.rstrip(" \t\r") for line in text.split("\n"))
        loader = _Loader if unique_keys else yaml.SafeLoader
        return [item for item in yaml.load_all(text, loader) if item is not None]
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise FileError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise FileError(f"{path}, line {line}: {error.problem}. Correct the YAML.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = str(error).splitlines()[0]
        raise FileError(f"{path} is not valid YAML: {cause}. Correct it.") from None
