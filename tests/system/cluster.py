"""Plays a script on the models and the daemons, then lets the cluster settle, and judges it."""

import asyncio
import inspect
import logging
import traceback
from dataclasses import dataclass
from unittest import mock

from npu_cluster.prometheus import Prometheus
from npu_sandbox.client import CLUSTER_SCOPED
from tests.system.checker import Checker
from tests.system.checker.facts import Violation
from tests.system.daemons import ExtenderDaemon, OperatorDaemon
from tests.system.expectations import Expectations
from tests.system.models.api_server import ApiServer, key_of, node_of
from tests.system.models.controllers import Controllers
from tests.system.models.kube_scheduler import KubeScheduler
from tests.system.models.kubelet import Kubelet
from tests.system.models.patches import merged
from tests.system.steps import PRIORITIES, Steps
from tests.system.virtual_time import EPOCH, VirtualLoop, later, now, virtual_clocks

EXPECT_SECONDS = 60
SETTLE_SECONDS = 1500


@dataclass
class Outcome:
    violation: Violation | None
    story: list  # of lines
    counts: dict  # how often each sort of thing happened


def run(script):
    loop = VirtualLoop()
    try:
        with virtual_clocks(loop):
            return loop.run_until_complete(_play(script))
    finally:
        loop.close()


async def _play(script):
    cluster = SimulatedCluster(script)
    play = asyncio.create_task(cluster.play())
    with mock.patch.object(Prometheus, "readings", cluster.facts.meters.readings):
        await asyncio.wait([play, cluster.facts.failure], return_when=asyncio.FIRST_COMPLETED)
    facts = cluster.facts
    violation = facts.failure.result() if facts.failure.done() else play.result()
    outcome = Outcome(violation, list(facts.story), dict(facts.counts))
    await cluster.close()
    return outcome


class _Errors(logging.Handler):
    """The daemons log their own faults and carry on, which must not hide them."""

    def __init__(self, died):
        super().__init__(logging.ERROR)
        self.emit = lambda record: died(record.exc_info[1] if record.exc_info else record.msg)


class SimulatedCluster:
    def __init__(self, script):
        self._script, self._server = script, ApiServer()
        server, self._kubelets = self._server, {}
        self._checker = Checker(server, self._kubelets, script.settings)
        self.facts = self._checker.facts
        self.node_names = [f"node-{number}" for number in range(script.nodes)]
        self._daemons = {
            "extender": ExtenderDaemon("extender", server, script.settings, self._died),
            "operator": OperatorDaemon("operator", server, script.settings, self._died),
        }
        self._scheduler = KubeScheduler(server, self._daemons["extender"].call)
        self._controllers = Controllers(server)
        for number, name in enumerate(self.node_names):
            other, started = number >= script.nodes - script.others, self._checker.container_started
            self._kubelets[name] = Kubelet(server, name, number, started, other)
        server.observers.append(self._tell_kubelet)
        for name, value in PRIORITIES.items():
            server.create("priorityclasses", {"metadata": {"name": name}, "value": value})
        self._steps = Steps(self)
        self._expectations, self._errors = (
            Expectations(self._steps, self.facts),
            _Errors(self._died),
        )
        logging.root.addHandler(self._errors)

    def _tell_kubelet(self, change):
        if change.plural == "pods" and (node := node_of(change.item)):
            self._kubelets[node].pod_changed(change)

    def _died(self, error):
        text = "".join(traceback.format_exception(error)) if isinstance(error, Exception) else error
        self.facts.flag("error", text)

    async def play(self):
        self._tasks = [asyncio.create_task(each.run()) for each in (self._scheduler, self._checker)]
        for task in self._tasks:
            task.add_done_callback(lambda done: done.cancelled() or self._died(done.exception()))
        self.start("extender", "operator")
        await asyncio.sleep(1)
        for step in self._script.steps:
            self.facts.note_step(step)
            actor = self._steps if hasattr(self._steps, step.name) else self
            result = getattr(actor, step.name)(*step.arguments, **step.options)
            if inspect.isawaitable(result):
                await result

    async def close(self):
        logging.root.removeHandler(self._errors)
        for daemon in self._daemons.values():
            daemon.kill()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    # The primitives that `Steps` needs

    def time(self):
        return EPOCH + now()

    def pods(self):
        return self._server.all("pods")

    def get(self, item):
        return self._server.get(_plural(item), key_of(item))

    def create(self, manifest, namespace):
        home = {} if manifest["kind"] in CLUSTER_SCOPED else {"namespace": namespace or "ml"}
        placed = merged(manifest, {"metadata": home})
        return self._server.create(_plural(manifest), placed)

    def patch(self, item, change):
        self._server.patch(_plural(item), item, change)

    def patch_node(self, name, change):
        self._server.patch("nodes", self._server.get("nodes", ("", name)), change)

    def delete(self, item, force=False):
        # Nobody can know of a container whose pod vanishes while no daemon is watching.
        forced = force and self.facts.is_calm()
        self._server.delete(_plural(item), key_of(item), 0 if forced else None)

    def end(self, pod, code):
        if self._kubelets[node_of(pod)].end(pod, code) and code:
            self.facts.note_crash(pod)

    def fault(self, node, kind, chip):
        self._kubelets[node].set_fault(chip if kind == "chip" else kind, True)

    def heal(self, node):
        for fault in list(self._kubelets[node].faults):
            self._kubelets[node].set_fault(fault, False)
        for container in self._kubelets[node].containers.values():
            self._kubelets[node].set_hung(container, False)

    # Steps that only the simulation can take, or takes in its own way

    async def wait(self, seconds):
        await asyncio.sleep(seconds)

    async def expect(self, state, *arguments, within=EXPECT_SECONDS, **options):
        deadline = now() + within
        while not getattr(self._expectations, state)(*arguments, **options):
            if now() >= deadline:
                self.facts.flag("expectation", f"{state} {arguments} {options} did not come true")
            await asyncio.sleep(0.1)

    def hang(self, name, waiting_for=None):
        """Its pods are reported hung until their nodes heal, but for one that the others await."""
        pods = self._steps.running(name)
        for pod in (pod for position, pod in enumerate(pods) if position != waiting_for):
            kubelet = self._kubelets[node_of(pod)]
            kubelet.set_hung(kubelet.containers[pod["metadata"]["uid"]], True)
            if waiting_for is None or not self.facts.is_gang(name):
                self.facts.note_hang(pod)

    def idle(self, name, but=None):
        """Its running pods stop using their chips, except the one at that position."""
        for position, pod in enumerate(self._steps.running(name)):
            if position != but:
                self.facts.meters.unused.setdefault(pod["metadata"]["uid"], now())
                self.facts.note_hang(pod)

    def work(self):
        self.facts.meters.unused.clear()

    def lose_readings(self, seconds):
        self.facts.meters.down = True
        later(seconds, setattr, self.facts.meters, "down", False)

    def kill(self, *names):
        for name in names:
            self._daemons[name].kill()
            self.facts.down.add(name)

    def start(self, *names):
        for name in names:
            if not self._daemons[name].running:
                self._daemons[name].start()
                self.facts.down.discard(name)
                self.facts.note_trouble(0)

    def restart(self, name, seconds):
        self.kill(name)
        later(seconds, self.start, name)

    def trouble(self, name, kind, seconds):
        """`kind` is a field of `Host`, or the plural of the kind whose watch lags."""
        host = self._daemons[name].host
        (vars(host) if hasattr(host, kind) else host.lagging)[kind] = now() + seconds
        self.facts.note_trouble(seconds)

    def configure(self, **change):
        """Edit both daemons' settings file, by a merge patch."""
        self.facts.settings = merged(self.facts.settings, change)
        for daemon in self._daemons.values():
            daemon.configure(self.facts.settings)

    def step_clock(self, name, seconds):
        self._daemons[name].host.clock_error += seconds

    def refuse_bindings(self, name):
        self._server.refuses_binding.add(name)

    def allow_bindings(self):
        self._server.refuses_binding.clear()

    async def outage(self, seconds, spread):
        """Every kubelet loses the control plane at once. They return one after another."""
        sound = [each for each in self._kubelets.values() if "not-ready" not in each.faults]
        self.facts.in_outage = len(sound) >= 5  # by default, fewer do not engage the brake
        for kubelet in sound:
            kubelet.set_fault("not-ready", True)
        await asyncio.sleep(seconds)
        for kubelet in sound:
            kubelet.set_fault("not-ready", False)
            await asyncio.sleep(spread / len(sound))
        self.facts.in_outage = False

    async def settle(self):
        """End every fault. Then crash a gang on the quiet cluster, and let all the work finish."""
        self._steps.heal()
        self._steps.undrain()
        self._steps.resume()
        self._steps.unreserve()
        self.work()
        self._server.refuses_binding.clear()
        await self._until_quiet(self._checker.settled.longest_timer)
        if name := self._checker.settled.choose_restart():
            self._steps.crash(name)
            await self._until_quiet(0)
            self._checker.settled.judge_restart(name)
        while names := self._checker.settled.running_jobs():
            for name in names:
                self._steps.finish(name)
            await self._until_quiet(0)

    async def _until_quiet(self, seconds):
        """Wait until no pod has changed for so long, and nothing is left that should."""
        began, deadline, facts = now(), now() + SETTLE_SECONDS, self.facts
        while True:
            await asyncio.sleep(1)
            changed = max(facts.pods_changed, began if seconds else 0)
            busy = self._controllers.is_backing_off() or now() < changed + 2 + seconds
            unsettled = self._checker.settled.unsettled() if facts.is_calm() else None
            if facts.is_calm() and not (busy or unsettled):
                return
            overdue = unsettled and not busy and facts.is_overdue(facts.pods_changed, 200)
            if overdue or now() > deadline:
                facts.flag(*(unsettled or (12, "pods keep starting and stopping")))


def _plural(item):
    return item["kind"].lower() + "s"
