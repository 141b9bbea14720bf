"""Load an administrator's own weigher, and say plainly what is wrong with it."""

import importlib
import inspect
from difflib import get_close_matches
from types import ModuleType
from typing import cast

from npu_cluster.settings.base import SettingsError
from npu_core.options import quoted
from npu_core.placement.policy import WeighFunction

SIGNATURE = "def weigh(node, request) -> float"


def load_weigher(name: str, path: str) -> WeighFunction:
    setting = f"weighers.{name}.path {quoted(path)}"
    module_name, _, function_name = (part.strip() for part in path.partition(":"))
    if not all(part.isidentifier() for part in (*module_name.split("."), function_name)):
        raise SettingsError(
            f"{setting} does not name a module and a function. "
            "Write it as module:function, such as my_weighers:prefer_new."
        )
    module = _import(setting, module_name)
    function = getattr(module, function_name, None)
    if function is None:
        public = [k for k, v in vars(module).items() if inspect.isfunction(v) and k[0] != "_"]
        guesses = get_close_matches(function_name, public) or public
        fix = f"Use one of: {', '.join(guesses)}." if guesses else f"Define it as `{SIGNATURE}`."
        raise SettingsError(f"{setting}: {module_name} has no function {function_name}. {fix}")
    if problem := _unusable(function):
        raise SettingsError(f"{setting}: {function_name} {problem}. Define it as `{SIGNATURE}`.")
    return cast(WeighFunction, function)


def _import(setting: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            problem = f"module {error.name} was not found. Correct the name, or put its folder on"
        else:
            problem = f"{name} imports {error.name}, which was not found. Install it, or put it on"
        raise SettingsError(f"{setting}: {problem} PYTHONPATH.") from None
    except (Exception, SystemExit) as error:
        raise SettingsError(
            f"{setting}: importing {name} raised {type(error).__name__}: {error}. "
            f"Fix the module until `python -c 'import {name}'` succeeds."
        ) from None


def _unusable(function: object) -> str:
    if not callable(function) or inspect.isclass(function):
        return "is not a function"
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        return "is async or a generator, so it returns no number"
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        return "cannot be called with a node and a request"
    return ""
