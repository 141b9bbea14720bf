"""Any order of faults, repairs, crashes of the operator and re-created jobs."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from npu_cluster.store.gang_state import read_state, state_config_map
from npu_core.recovery import situation as do
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.state import GangState
from tests.recovery.world import A3, HEALTHY, World, broken, not_ready, sub_healthy

NODES = st.sampled_from([f"n{number}" for number in range(5)])
RULES = RecoveryPolicy(grace_over_time=30, hold_seconds=60)


class Recovery(RuleBasedStateMachine):
    @initialize(
        suspends=st.booleans(),
        replicas=st.sampled_from([1, 1, 3]),
        fault_scheduling=st.sampled_from(["force", "grace", "off"]),
        fault_retry_times=st.integers(0, 3),
        pod_rescheduling=st.sampled_from(["on", "off"]),
        sp_block=st.sampled_from(["", "16", "32"]),
    )
    def start(self, **choices):
        self.world = World(4, spare=1, rules=RULES, shape=A3, **choices)
        self.off = choices["fault_scheduling"] == "off"
        self.budget = choices["fault_retry_times"]
        self.forget()

    def forget(self):
        self.crashed, self.blamed, self.world.evicted = set(), set(), {}
        self.paused_by_user = False

    def running(self):
        return [pod for pod in self.world.pods.values() if pod.node and pod.live]

    @rule(node=NODES, health=st.sampled_from([broken(), sub_healthy(), not_ready(60), HEALTHY]))
    def fault_or_repair(self, node, health):
        self.world.health[node] = health

    @precondition(running)
    @rule(data=st.data(), event=st.sampled_from(["crash", "crash", "restart", "delete", "preempt"]))
    def disturb_a_pod(self, data, event):
        pod = data.draw(st.sampled_from(self.running()))
        if event == "crash":
            self.crashed.add(pod.uid)
            self.world.change(pod.task_index, phase="Failed")
        elif event == "restart":
            self.crashed.add(pod.uid)
            self.world.change(pod.task_index, crashed=self.world.now)
        elif event == "delete":
            self.world.delete(pod.uid)
        else:
            self.world.evicted[pod.uid] = "Preempted"

    @rule(event=st.sampled_from(["recreate", "suspend"]))
    def user_acts(self, event):
        if event == "recreate":
            self.world.recreate()
            self.forget()
        elif not self.world.suspended:
            self.world.suspended = self.paused_by_user = True

    @rule(seconds=st.sampled_from([0, 0, 1, 7, 31, 400]), who=st.sets(st.integers(0, 2)))
    def cluster_moves(self, seconds, who):
        self.world.now += seconds
        for index in sorted(who):
            (self.world.control, self.world.terminate, self.world.schedule)[index]()

    @rule(writes=st.none() | st.integers(0, 3), rounds=st.integers(1, 4))
    def operator_runs_and_may_die(self, writes, rounds):
        self.check(writes)
        for _ in range(rounds - 1):
            self.cluster_moves(0, {0, 1, 2})
            self.check(writes)

    def check(self, writes):
        world = self.world
        before = world.state if world.state and world.state.uid == world.uid else None
        before = before or GangState.of(world.gang)
        decision = world.operate(writes)
        after = decision.state
        assert read_state(state_config_map(after, "npusched")) == after
        assert after.charged <= min(self.budget, len(self.crashed))
        opened = after.incidents - before.incidents
        assert after.total - before.total <= opened <= 1
        assert after.charged - before.charged <= after.total - before.total
        assert sum(not record.outcome for record in after.records) <= 1
        assert decision.due is None or decision.due > world.now
        assert not after.reservation or decision.due <= after.reservation.until
        if opened and world.state == after:
            faulty = {member.uid for member in after.incident.faulty}
            assert not faulty & self.blamed, "one fault led to two incidents"
            self.blamed |= faulty
        if not opened and before.incident and after.incident and not before.incident.gone:
            unchanged = before.incident.targets.keys() == after.incident.targets.keys()
            assert after.incident.deadline == before.incident.deadline or not unchanged
        released = any(record.cause == "Incomplete" for record in after.records)
        assert not (self.off and after.total)
        if self.off and not world.evicted and not released:
            assert not decision.actions
        for action in decision.actions:
            if isinstance(action, do.Delete) and after.retired is None:
                assert action.uid in after.incident.targets
        assert world.suspended or not self.paused_by_user

    def teardown(self):
        """Once everything is repaired, the job is back and nothing is left over."""
        if not hasattr(self, "world"):
            return
        world = self.world
        world.health = dict.fromkeys(world.health, HEALTHY)
        for _ in range(8):
            self.check(None)
            self.cluster_moves(50, {0, 1, 2})
        world.run(3, 400)
        assert (world.state.reservation, world.state.incident, world.marked) == (None, None, False)
        left_to_controller = (self.off or not self.budget) and self.crashed
        stopped = world.halted or world.state.retired is not None
        if not (stopped or self.paused_by_user or left_to_controller):
            assert len(self.running()) == 4


TestRecovery = Recovery.TestCase
TestRecovery.settings = settings(
    max_examples=200, stateful_step_count=40, deadline=None, derandomize=True
)
