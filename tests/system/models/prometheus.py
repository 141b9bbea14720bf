"""The readings that the daemons get from Prometheus. `e2e/` tests the queries on the real one."""

from npu_core.load import Reading
from tests.system.models.kubelet import CHIPS


class Meters:
    def __init__(self, kubelets):
        self._kubelets = kubelets
        self.unused = {}  # pod UID -> since when its chips have been
        self.down = False

    async def readings(self):
        return None if self.down else {name: self._on(k) for name, k in self._kubelets.items()}

    def _on(self, kubelet):
        if "dead" in kubelet.faults:
            return {}
        working = (c.chips for uid, c in kubelet.containers.items() if uid not in self.unused)
        busy = frozenset().union(*working)
        return {chip: Reading(utilization=80.0 * (chip in busy)) for chip in range(CHIPS)}
