"""Reports NPU pods that reached a node without npusched, and so may take another pod's chips."""

from npu_core.workloads import Pod, Ref
from npu_operator.context import Context

REASON = "BypassedScheduler"


class BypassReporter:
    def __init__(self, context: Context) -> None:
        self._recorder = context.recorder
        for pod in context.cache.gangs.pods.values():
            if not pod.finished:
                self._pod_changed(None, pod)
        context.cache.pod_listeners.append(self._pod_changed)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if not after or not after.bypassed or (before and before.bypassed):
            return
        cause = (
            f"reached {after.node} without npusched, through spec.nodeName or another scheduler, "
            "so it may fail or take the NPUs of another pod"
        )
        fix = "Remove nodeName, name npusched's scheduler, and choose the node with a nodeSelector."
        ref = Ref("v1", "Pod", after.name, after.uid)
        self._recorder.emit_on(after.namespace, ref, REASON, f"This pod {cause}. {fix}")
        self._recorder.emit_on_node(
            after.node, REASON, f"Pod {after.namespace}/{after.name} {cause}. {fix}"
        )
