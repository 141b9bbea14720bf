"""What a running daemon makes of each edit of its settings file."""

import asyncio

import pytest

from npu_cluster import live_settings
from npu_cluster.settings import Settings
from npu_cluster.settings.in_force import NEED_RESTART, SettingsInForce
from tests.system.virtual_time import VirtualLoop

BEFORE = "graceOverTime: 60\nbarrier: {maxSeconds: 200}\n"
# The file, and then: the grace period, the longest bind, words of the problem, what waits.
EDITS = {
    "valid": ("graceOverTime: 30\nbarrier: {maxSeconds: 200}", 30, 200, "", ()),
    "as Windows saves it": (
        "\ufeffgraceOverTime: 30\r\nbarrier: {maxSeconds: 200}\r\n", 30, 200, "", (),
    ),
    "a misspelt key": ("graceOverTme: 30", 60, 200, "graceOverTme", ()),
    "a wrong value": ("graceOverTime: soon", 60, 200, "graceOverTime", ()),
    "not YAML": ("graceOverTime: [", 60, 200, "settings.yaml", ()),
    "emptied": ("", 60, 200, "is empty", ()),
    "deleted": (None, 60, 200, "settings.yaml", ()),
    "needs a restart": (
        "graceOverTime: 30\nbarrier: {maxSeconds: 250}", 30, 200, "", ("barrier.maxSeconds",),
    ),
    "back to the defaults": ("{}", 900, 200, "", ("barrier.maxSeconds",)),
}  # fmt: skip


def after_edits(path, *texts):
    path.write_text(BEFORE)
    in_force = SettingsInForce({"graceOverTime": 60, "barrier": {"maxSeconds": 200}}, path.name)

    async def edit():
        following = asyncio.create_task(live_settings.follow_file(path, in_force))
        for text in texts:
            await asyncio.sleep(3)
            path.unlink() if text is None else path.write_text(text)
        await asyncio.sleep(3)
        following.cancel()
        await asyncio.wait([following])

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(edit())
    return in_force


@pytest.mark.parametrize(("text", "grace", "bind", "words", "waiting"), EDITS.values(), ids=EDITS)
def test_an_edit(tmp_path, text, grace, bind, words, waiting):
    found = after_edits(tmp_path / "settings.yaml", text)
    assert (found.settings.grace_over_time, found.settings.barrier.max_seconds) == (grace, bind)
    assert (bool(found.problem), words in found.problem) == (bool(words), True)
    assert found.waiting == waiting


def test_a_corrected_file_is_followed_again(tmp_path):
    found = after_edits(tmp_path / "settings.yaml", "nonsense: 1", BEFORE.replace("60", "5"))
    assert (found.settings.grace_over_time, found.problem) == (5, "")


@pytest.mark.parametrize("name", NEED_RESTART)
def test_each_setting_that_needs_a_restart_exists(name):
    section, _, leaf = name.rpartition(".")
    every = Settings().model_dump(by_alias=True)
    assert leaf in (every[section] if section else every)
