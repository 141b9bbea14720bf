"""The steps with which a scenario waits for a state, and says what must be true."""

import json

from tests.system.models.api_server import node_of
from tests.system.models.kubelet import chips_given
from tests.system.steps import rank_of, workload_of


class Expectations:
    """Each method says whether the state has been reached. The player waits until it has."""

    def __init__(self, steps, facts=None):
        """Only the simulation has the `facts` that some of these need."""
        self._steps, self._facts, self._marked = steps, facts, {}

    def mark(self):
        """Remember the running pods, for `kept`, `replaced` and `returned`."""
        self._marked = {name: self._steps.running(name) for name in self._steps.workloads}
        return True

    def running(self, **counts):
        return all(len(self._steps.running(name)) == count for name, count in counts.items())

    def sizes(self, names, counts):
        """These run with so many pods, in any order."""
        return sorted(len(self._steps.running(name)) for name in names) == counts

    def kept(self, *names, pods=None):
        """All their marked pods still run, or at least so many of each one's."""
        return all(
            len(self._survivors(name)) >= (pods or len(self._marked[name])) for name in names
        )

    def replaced(self, name, pods=None):
        """It runs at its marked size, with all or so many of its pods new."""
        size = len(self._marked[name])
        return self.running(**{name: size}) and len(self._survivors(name)) == size - (pods or size)

    def returned(self, name):
        """New pods run on its marked chips."""
        before, after = self._marked[name], self._steps.running(name)
        return self.replaced(name) and _chips(before) == _chips(after)

    def failed(self, name):
        """The Job has failed, and its marked pods are all still there, for their logs."""
        job, left = self._steps.current(name), self._steps.all_pods(name)
        ended = _uids(pod for pod in left if pod["status"]["phase"] == "Failed")
        conditions = {(c["type"], c["status"]) for c in job["status"].get("conditions", ())}
        return ("Failed", "True") in conditions and _uids(self._marked[name]) <= ended

    def on(self, name, *numbers):
        """It runs on just these nodes."""
        return sorted(map(node_of, self._steps.running(name))) == [f"node-{n}" for n in numbers]

    def ranks(self, name, *numbers):
        return tuple(map(rank_of, self._steps.running(name))) == numbers

    def left(self, name, position):
        """None of its pods is on the node of that marked pod."""
        return node_of(self._marked[name][position]) not in map(node_of, self._steps.pods(name))

    def avoided(self, *numbers):
        """Just these nodes have it on record that a job was taken off them."""
        stored = self._facts.server.get("configmaps", ("npusched", "npusched-quarantine"))
        nodes = json.loads(stored["data"].get("quarantine.json", "{}")).get("nodes", {})
        found = (name for name, record in nodes.items() if '"avoided"' in json.dumps(record))
        return sorted(found) == [f"node-{number}" for number in numbers]

    def told(self, name, reason):
        events = self._facts.server.all("events")
        return any((e["involvedObject"]["name"], e["reason"]) == (name, reason) for e in events)

    def booked(self, name, *numbers, at_risk=False):
        """The booking has just these nodes. With none, it has ended."""
        schedule = self._facts.schedule
        nodes = [n for b in schedule.get("bookings", ()) if b["gang"] == name for n in b["chips"]]
        risky = name in schedule.get("at_risk", {})
        return (sorted(nodes), risky) == ([f"node-{number}" for number in numbers], at_risk)

    def said(self, name, words):
        events = self._facts.server.all("events")
        return any(e["involvedObject"]["name"] == name and words in e["message"] for e in events)

    def uses(self, queue, chips):
        """By the extender's published answers."""
        stored = self._facts.server.get("configmaps", ("npusched", "npusched-answers"))
        queues = json.loads(stored["data"]["answers.json"])["queues"]
        figures = next(each["resources"] for each in queues if each["name"] == queue)
        return [each["used"] for each in figures.values()] == [chips]

    def recorded(self, name, causes, charged):
        """Its history has just these causes, newest first, and it has spent so many retries."""
        states = (s for s in self._facts.states.values() if workload_of(s["job_id"]) == name)
        found = [(tuple(r["cause"] for r in s["records"]), s["charged"]) for s in states]
        return found == [(causes, charged)]

    def _survivors(self, name):
        return _uids(self._marked[name]) & _uids(self._steps.running(name))


def _uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def _chips(pods):
    return {(node_of(pod), chip) for pod in pods for chip in chips_given(pod)}
