"""Prints docs/settings.md from the settings models."""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from npu_cluster.settings import Settings
from npu_cluster.settings.in_force import NEED_RESTART

HEAD = """\
# Settings

The daemons take `--config FILE`, a YAML file; the chart takes the same under `settings:`.
All settings are optional, and a dotted name stands for nested keys. Give both daemons the same
file. `npusched config check FILE` checks one without a cluster.

```yaml
graceOverTime: 120
weighers:
  pack: {multiplier: 2}
```

## Changing settings

Both daemons follow an edit within three seconds of the file's changing, and lose no incident or
reservation. A kubelet takes up to a minute or two to bring an edited ConfigMap to the file.
`kubectl -n npusched get configmap npusched-settings -o yaml` shows what is in force.

| The edit | Then | Event on that ConfigMap |
|---|---|---|
| is invalid, or empties the file | nothing changes. Correct it before a daemon restarts, which would fail | `InvalidSettings` |
| changes RESTART, or adds or removes a resource under `hardware` | that part waits for a restart, which `helm upgrade` does by itself. The rest applies | `RestartNeeded` |

`npusched doctor` and the metric `npusched_settings_ignored` name both too. A Volcano Queue with a
field that a setting overrides gets the Event `Overridden`.

## All settings

`make docs` writes this page from the settings models.

| Setting | Default | Meaning |
|---|---|---|
""".replace("RESTART", ", ".join(f"`{name}`" for name in NEED_RESTART))  # noqa: E501


def _docstrings(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """pydantic can read these too, but would do so at the start of every command."""
    for section in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(section)).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    yield name, " ".join(text.split())


def _rows(model: type[BaseModel], prefix: str) -> Iterator[str]:
    meanings = dict(_docstrings(model))
    for key, field in model.model_fields.items():
        name, kind = f"{prefix}{field.alias}", field.annotation
        inner = [
            t for t in (kind, *get_args(kind)) if isinstance(t, type) and issubclass(t, BaseModel)
        ]
        if inner:
            step = "" if kind in inner else ".<name>" if get_origin(kind) is dict else "[]"
            yield from _rows(inner[0], f"{name}{step}.")
            continue
        default = "required"
        if not field.is_required():
            value = to_jsonable_python(field.get_default(call_default_factory=True))
            whole = isinstance(value, float) and value.is_integer()
            default = (
                "unset"
                if value in (None, "", [])
                else f"`{json.dumps(int(value) if whole else value)}`"
            )
        yield f"| `{name}` | {default} | {meanings.get(key, '')} |\n"


def reference() -> str:
    return HEAD + "".join(_rows(Settings, ""))


if __name__ == "__main__":
    print(reference(), end="")
