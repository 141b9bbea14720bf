"""Draws nodes, storage and pods that use every rule of kube-scheduler which the planner models."""

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
ZONES, APPS, TEAMS = ("a", "b", "c"), ("web", "db", "cache", "log"), ("red", "blue")
CLASSES = ("local", "zonal", "anywhere", "immediate", "absent")


def _object(version, kind, name, namespace=None, labels=None, annotations=None, **body):
    meta = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    meta |= {"namespace": namespace} if namespace else {}
    return {"apiVersion": version, "kind": kind, "metadata": meta, **body}


class RandomCluster:
    def __init__(self, rng, prefix):
        self.rng, self.prefix = rng, prefix
        self.node_names = [f"{prefix}-n{number}" for number in range(8)]
        self.namespaces = [f"{prefix}-{letter}" for letter in "xyz"]
        self.claims = [f"claim-{number}" for number in range(10)]

    def maybe(self, chance, **fields):
        return fields if self.rng.random() < chance else {}

    def some(self, choices, most=2):
        return self.rng.sample(choices, self.rng.randint(1, most))

    def surroundings(self):
        rng = self.rng
        for name in self.namespaces:
            yield _object("v1", "Namespace", name, labels={"team": rng.choice(TEAMS)})
        yield from map(self.node, self.node_names)
        yield from self.storage_classes()
        for number in range(8):
            yield self.volume(f"{self.prefix}-free-{number}", rng.choice(CLASSES[:2]))
        for namespace in self.namespaces:
            for name in self.claims:
                yield from self.claim(namespace, name)
        for number in range(14):
            pod = self.pod(f"resident-{number}", resident=True)
            pod["spec"]["nodeName"] = rng.choice(self.node_names)
            yield pod

    def node(self, name):
        rng = self.rng
        labels = {HOSTNAME: name, "size": str(rng.randint(1, 9))} | self.maybe(0.5, disk="ssd")
        labels |= rng.choice([{}, {OLD_ZONE: "a"}, *({ZONE: zone} for zone in ZONES * 2)])
        effect = rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        taint = {"key": "team", "value": rng.choice(TEAMS), "effect": effect}
        spec = self.maybe(0.25, taints=[taint]) | self.maybe(0.1, unschedulable=True)
        room = {"cpu": rng.randint(4, 12), "memory": "16Gi", "pods": rng.choice([3, 110, 110])}
        room |= {"example.com/nic": 1} if rng.random() < 0.5 else {}
        return _object("v1", "Node", name, labels=labels, spec=spec, status={"allocatable": room})

    def storage_classes(self):
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": self.some(ZONES)}]}]
        waits = {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"}
        specs = {
            "local": waits | {"provisioner": "kubernetes.io/no-provisioner"},
            "zonal": waits | {"allowedTopologies": zones},
            "anywhere": waits,
            "immediate": {"provisioner": "example.com/disk"},
        }
        for name, spec in specs.items():
            yield _object("storage.k8s.io/v1", "StorageClass", f"{self.prefix}-{name}", **spec)

    def storage(self, storage_class):
        mode = self.rng.choice(["ReadWriteOnce"] * 3 + ["ReadWriteMany", "ReadWriteOncePod"])
        spec = {"storageClassName": f"{self.prefix}-{storage_class}", "accessModes": [mode]}
        return spec | self.maybe(0.1, volumeMode="Block")

    def volume(self, name, storage_class, **more):
        rng = self.rng
        host = {"key": HOSTNAME, "operator": "In", "values": self.some(self.node_names, 3)}
        terms = rng.choice([[{"matchExpressions": [host]}], self.node_terms()])
        spec = self.storage(storage_class) | {"nfs": {"server": "nfs", "path": "/"}} | more
        spec |= {"capacity": {"storage": f"{rng.randint(1, 4)}Gi"}}
        spec |= self.maybe(0.6, nodeAffinity={"required": {"nodeSelectorTerms": terms}})
        labels = self.maybe(0.5, tier="fast")
        if rng.random() < 0.3:
            labels[rng.choice([ZONE, OLD_ZONE])] = "__".join(self.some(ZONES))
        phase = "Bound" if more else rng.choice(["Available"] * 5 + ["Released"])
        return _object(
            "v1", "PersistentVolume", name, None, labels, spec=spec, status={"phase": phase}
        )

    def claim(self, namespace, name):
        rng, notes, volume = self.rng, {}, f"{namespace}-{name}"
        spec = self.storage(rng.choice(CLASSES[:3] * 3 + CLASSES))
        spec |= {"resources": {"requests": {"storage": f"{rng.randint(1, 3)}Gi"}}}
        spec |= self.maybe(0.2, selector={"matchLabels": {"tier": "fast"}})
        if rng.random() < 0.45:
            notes, spec["volumeName"] = {"pv.kubernetes.io/bind-completed": "yes"}, volume
            if rng.random() < 0.95:
                yield self.volume(volume, "local", claimRef={"namespace": namespace, "name": name})
        elif rng.random() < 0.25:
            notes = {"volume.kubernetes.io/selected-node": rng.choice(self.node_names)}
        if rng.random() < 0.95:
            yield _object("v1", "PersistentVolumeClaim", name, namespace, {}, notes, spec=spec)

    def node_terms(self):
        rng = self.rng
        expressions = [
            {"key": ZONE, "operator": rng.choice(["In", "NotIn"]), "values": self.some(ZONES)},
            {"key": "disk", "operator": rng.choice(["Exists", "DoesNotExist"])},
            {"key": "size", "operator": rng.choice(["Gt", "Lt"]), "values": ["5"]},
        ]
        name = {"key": "metadata.name", "operator": rng.choice(["In", "NotIn"])}
        by_name = {"matchFields": [name | {"values": [rng.choice(self.node_names)]}]}
        by_label = [{"matchExpressions": self.some(expressions)} for _ in range(2)]
        return self.some([*by_label, by_name, by_label[0] | by_name])

    def selector(self):
        some = {"key": "app", "operator": self.rng.choice(["In", "In", "NotIn"])}
        by_expression = {"matchExpressions": [some | {"values": self.some(APPS)}]}
        return self.rng.choice([by_expression, *({"matchLabels": {"app": app}} for app in APPS)])

    def pod_terms(self, keys):
        rng = self.rng
        chosen = rng.choice([{}, *({"matchLabels": {"team": team}} for team in TEAMS * 2)])
        term = {"labelSelector": self.selector(), "topologyKey": rng.choice(keys)}
        term |= self.maybe(0.5, namespaceSelector=chosen)
        term |= self.maybe(0.3, namespaces=self.some(self.namespaces))
        term |= rng.choice([{}, {}, {"matchLabelKeys": ["v"]}, {"mismatchLabelKeys": ["v"]}])
        return {REQUIRED: [term]}

    def spread(self):
        rng = self.rng
        spread = {"maxSkew": rng.randint(1, 2), "topologyKey": rng.choice([HOSTNAME, ZONE])}
        spread |= {"labelSelector": self.selector(), "whenUnsatisfiable": "DoNotSchedule"}
        spread |= self.maybe(0.3, minDomains=4) | self.maybe(0.3, nodeTaintsPolicy="Honor")
        spread |= self.maybe(0.3, matchLabelKeys=["v"])
        return [spread | self.maybe(0.3, nodeAffinityPolicy="Ignore")]

    def container(self, name, **more):
        rng = self.rng
        limits = {"cpu": f"{rng.choice([100, 500, 1000, 3000])}m"} | self.maybe(0.3, memory="5Gi")
        limits |= {"example.com/nic": 1} if rng.random() < 0.08 else {}
        port = {"containerPort": 80, "hostPort": rng.choice([80, 81])}
        port |= rng.choice(
            [{}, {"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}, {"protocol": "UDP"}]
        )
        container = {"name": name, "image": "none", "resources": {"limits": limits}, **more}
        return container | self.maybe(0.2 if name != "init" else 0, ports=[port])

    def pod(self, name, resident=False):
        rng, maybe = self.rng, self.maybe
        keys = [HOSTNAME] * (4 if resident else 1) + [ZONE]
        affinity = maybe(0.3, podAntiAffinity=self.pod_terms(keys))
        affinity |= maybe(0.15, podAffinity=self.pod_terms(keys))
        affinity |= maybe(0.2, nodeAffinity={REQUIRED: {"nodeSelectorTerms": self.node_terms()}})
        toleration = rng.choice([{"operator": "Exists"}, {"key": "team", "value": "red"}])
        init = [self.container("init", **maybe(0.5, restartPolicy="Always"))]
        volumes = [
            {"name": claim, "persistentVolumeClaim": {"claimName": claim}}
            for claim in self.some(self.claims, 1 + (rng.random() < 0.2))
        ]
        spec = {"schedulerName": self.prefix, "containers": [self.container("main")]}
        spec |= {"affinity": affinity} | maybe(0.3, initContainers=init)
        spec |= maybe(0.15, nodeSelector={"disk": "ssd"}) | maybe(0.45, volumes=volumes)
        spec |= maybe(0.4, tolerations=[toleration | maybe(0.3, effect="NoSchedule")])
        spec |= maybe(0.2, topologySpreadConstraints=self.spread())
        spec |= maybe(0.1, resources={"limits": {"cpu": "7"}} | maybe(0.5, requests={"cpu": "6"}))
        labels = {"app": rng.choice(APPS)} | maybe(0.7, v=rng.choice("12"))
        return _object("v1", "Pod", name, rng.choice(self.namespaces), labels, spec=spec)
