"""Where the line and the shares that a view shows come from, and how far they can be trusted."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from npu_cli.accounting.periods import length
from npu_cli.installation import is_what_if
from npu_cli.views.outlook import outlook
from npu_cluster.cache.answers import current_answers
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Json
from npu_core.scheduling.answers import Answers
from npu_core.text import utc

_WITHOUT = {
    "extender": "no job starts",
    "operator": "no job is restarted or evicted, and the ledger stands still",
}


@dataclass(frozen=True)
class Source:
    answers: Answers
    published: bool  # False: it is a what-if
    as_of: float  # until when it is known to have been right
    now: float
    notices: tuple[str, ...]  # on daemons that do not run

    def as_json(self) -> Json:
        return {
            "published": self.published,
            "asOf": round(self.as_of, 1),
            "ageSeconds": max(round(self.now - self.as_of), 0),
            "notices": list(self.notices),
        }


def source_of(cache: ClusterCache, focus: Collection[str] | None = None) -> Source:
    """What the extender published. With other settings, or before an install: a what-if."""
    now, published = cache.clock.now(), cache.published
    notices = tuple(absent_daemons(cache).values())
    if published.is_blind():
        home = cache.settings.namespace
        notices = (f"You may not list Leases in {home}, so it is unknown whether the daemons run.",)
    if not is_what_if(cache) and (answers := current_answers(cache)):
        as_of = max(answers.decided, published.last_heard("extender") or 0.0)
        return Source(answers, True, as_of, now, notices)
    return Source(replace(outlook(cache), focus=focus).answers(), False, now, now, notices)


def absent_daemons(cache: ClusterCache) -> dict[str, str]:
    """A notice for each daemon that does not run."""
    return {
        daemon: f"No {daemon} is running{_since(cache.published.last_heard(daemon))}, so {lack}."
        for daemon, lack in _WITHOUT.items()
        if not cache.published.is_running(daemon)
    }


def describe_source(source: Json) -> list[str]:
    """The lines that end a command's output, from `Source.as_json`."""
    return [*(f"Warning: {notice}" for notice in source["notices"]), describe_origin(source)]


def describe_origin(source: Json) -> str:
    if not source["published"]:
        return "This is a what-if, worked out here: no extender has decided with these settings."
    return f"As the extender had decided {length(source['ageSeconds'])} ago."


def _since(heard: float | None) -> str:
    return f" (none has since {utc(heard)})" if heard else ""
