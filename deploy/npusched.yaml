# Written by `make manifests`. Do not edit.
---
# Source: npusched/templates/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: npusched-daemons
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: daemons
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: npusched
      app.kubernetes.io/instance: "npusched"
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}, {port: 10259}]
---
# Source: npusched/templates/disruption-budgets.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: npusched-scheduler
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: scheduler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: npusched
      app.kubernetes.io/instance: "npusched"
      app.kubernetes.io/component: scheduler
---
# Source: npusched/templates/disruption-budgets.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: npusched-operator
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: operator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: npusched
      app.kubernetes.io/instance: "npusched"
      app.kubernetes.io/component: operator
---
# Source: npusched/templates/monitoring.yaml
# A scraper sends this account's token over plain HTTP, so the account may do nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: npusched-metrics
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: metrics
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: npusched-operator
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: operator
---
# Source: npusched/templates/scheduler-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: npusched-scheduler
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: scheduler
---
# Source: npusched/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: npusched-config
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: config
data:
  settings.yaml: |
    namespace: npusched
    schedulerNames:
    - npu-scheduler
  # What `npusched scheduler-config` prints for these settings.
  kube-scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection: {qps: 1000, burst: 2000}
    leaderElection:
      leaderElect: true
      resourceNamespace: "npusched"
      resourceName: npusched-scheduler
      leaseDuration: 10s
      renewDeadline: 7s
      retryPeriod: 1s
    percentageOfNodesToScore: 100
    profiles:
      - schedulerName: "npu-scheduler"
        plugins:
          filter: {disabled: [{name: NodeResourcesFit}], enabled: [{name: NodeResourcesFit}]}
          multiPoint: {disabled: [{name: DefaultPreemption}]}
    extenders:
      - urlPrefix: http://127.0.0.1:8888
        filterVerb: filter
        prioritizeVerb: prioritize
        bindVerb: bind
        weight: 200
        nodeCacheCapable: true
        ignorable: false
        httpTimeout: 330s
---
# Source: npusched/templates/monitoring.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: metrics
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-metrics
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
rules:
  # The daemon's copy of the cluster, and its Events.
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, queues], verbs: [get, list, watch]}
  - {apiGroups: [mindxdl.gitee.com], resources: [ascendjobs], verbs: [get, list, watch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: [get, list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
  - {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses, podgroups], verbs: [get, list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  # Checking who asks for /metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # Restarts and preemption. A Job's pod loses its tracking finalizer before it is deleted.
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # Suspending, resuming and resizing, and stopping a service whose budget is spent.
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [patch]}
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [patch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: [patch]}
  - {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [patch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [patch]}
  # Failing a job whose budget is spent.
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [create]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs/status, tfjobs/status, mpijobs/status], verbs: [patch]}
  - {apiGroups: [mindxdl.gitee.com], resources: [ascendjobs/status], verbs: [patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets/status], verbs: [patch]}
  # Controllers create no pods until a scheduler admits their PodGroup.
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, podgroups/status, queues/status], verbs: [patch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups/status], verbs: [patch]}
  # Pressure labels and drains.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: ["npusched"], verbs: [get]}
  # reset-config-<job> and fault-config-<job>, in each job's namespace. RBAC cannot match a prefix.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}
  # Each namespace's status, which is written again if it is edited, and deleted once it is empty.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [npusched-status], verbs: [list, watch, delete]}
---
# Source: npusched/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-scheduler
rules:
  # The daemon's copy of the cluster, and its Events.
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, queues], verbs: [get, list, watch]}
  - {apiGroups: [mindxdl.gitee.com], resources: [ascendjobs], verbs: [get, list, watch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: [get, list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
  - {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses, podgroups], verbs: [get, list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  # Checking who asks for /metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # The extender binds pods, and wakes refused ones. It can neither edit nor delete one.
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # kube-scheduler's own plugins, without preemption. It hangs if it may not list one of these.
  - {apiGroups: [""], resources: [services, replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, update, patch]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [get, list, watch]
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [update, patch]}
  # From 1.36 it makes a claim, which the pod owns, for a resource that a DeviceClass provides.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
---
# Source: npusched/templates/monitoring.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: metrics
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-metrics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: npusched-metrics}
subjects:
  - {kind: ServiceAccount, name: npusched-metrics, namespace: "npusched"}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: npusched-operator}
subjects:
  - {kind: ServiceAccount, name: npusched-operator, namespace: "npusched"}
---
# Source: npusched/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: npusched-scheduler}
subjects:
  - {kind: ServiceAccount, name: npusched-scheduler, namespace: "npusched"}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: mindx-dl
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: npusched
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [npusched-operator], verbs: [get, update]}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: volcano-system
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
# Source: npusched/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-scheduler
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
# Source: npusched/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-scheduler
  namespace: mindx-dl
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
# Source: npusched/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-scheduler
  namespace: npusched
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  # What the extender decides and publishes, and its sign of life. RBAC cannot limit `create` to one name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [npusched-schedule, npusched-answers, npusched-settings]
    verbs: [get, update]
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [npusched-extender], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [npusched-scheduler]
    verbs: [get, list, watch, update]
---
# Source: npusched/templates/tenant-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: npusched-liveness
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: liveness
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [npusched-extender, npusched-operator], verbs: [get]}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npusched-operator}
subjects:
  - {kind: ServiceAccount, name: npusched-operator, namespace: "npusched"}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npusched-operator}
subjects:
  - {kind: ServiceAccount, name: npusched-operator, namespace: "npusched"}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: mindx-dl
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npusched-operator}
subjects:
  - {kind: ServiceAccount, name: npusched-operator, namespace: "npusched"}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: npusched
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npusched-operator}
subjects:
  - {kind: ServiceAccount, name: npusched-operator, namespace: "npusched"}
---
# Source: npusched/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-operator
  namespace: volcano-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npusched-operator}
subjects:
  - {kind: ServiceAccount, name: npusched-operator, namespace: "npusched"}
---
# Source: npusched/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-scheduler
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npusched-scheduler}
subjects:
  - {kind: ServiceAccount, name: npusched-scheduler, namespace: "npusched"}
---
# Source: npusched/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-scheduler
  namespace: mindx-dl
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npusched-scheduler}
subjects:
  - {kind: ServiceAccount, name: npusched-scheduler, namespace: "npusched"}
---
# Source: npusched/templates/scheduler-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: npusched
    app.kubernetes.io/name: npusched
  name: npusched-scheduler
  namespace: npusched
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npusched-scheduler}
subjects:
  - {kind: ServiceAccount, name: npusched-scheduler, namespace: "npusched"}
---
# Source: npusched/templates/tenant-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: npusched-liveness
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: liveness
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npusched-liveness}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# Source: npusched/templates/monitoring.yaml
apiVersion: v1
kind: Service
metadata:
  name: npusched-metrics
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # A blind daemon is unready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
# Source: npusched/templates/operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: npusched-operator
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: operator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: npusched
      app.kubernetes.io/instance: "npusched"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: npusched
        app.kubernetes.io/name: npusched
      annotations:
        npusched.io/config-checksum: "11d7f8263c5271499ad76ed2d5762ee0a8eb5651e725255f8f4901611c252ddb"
    spec:
      serviceAccountName: npusched-operator
      priorityClassName: system-cluster-critical
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: npusched
                    app.kubernetes.io/instance: "npusched"
                    app.kubernetes.io/component: operator
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: config
          configMap: {name: npusched-config}
        - name: tmp
          emptyDir: {sizeLimit: 16Mi}
      containers:
        - name: operator
          args:
            - operator
            - --listen=0.0.0.0:8080
            - --metrics-auth
            - --config=/etc/npusched/settings.yaml
            - --log-level=info
          image: "npusched:0.1.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: metrics, containerPort: 8080}
          # Losing the API server makes a daemon unready. A restart would not help, so it stays live.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/npusched, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 200m
              memory: 256Mi
---
# Source: npusched/templates/scheduler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: npusched-scheduler
  namespace: "npusched"
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
    app.kubernetes.io/component: scheduler
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: npusched
      app.kubernetes.io/instance: "npusched"
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/instance: npusched
        app.kubernetes.io/name: npusched
      annotations:
        npusched.io/config-checksum: "11d7f8263c5271499ad76ed2d5762ee0a8eb5651e725255f8f4901611c252ddb"
    spec:
      serviceAccountName: npusched-scheduler
      priorityClassName: system-cluster-critical
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: npusched
                    app.kubernetes.io/instance: "npusched"
                    app.kubernetes.io/component: scheduler
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: config
          configMap: {name: npusched-config}
        - name: tmp
          emptyDir: {sizeLimit: 16Mi}
      containers:
        - name: extender
          args:
            - extender
            # Whoever reaches /bind can place pods, so only this pod may.
            - --listen=127.0.0.1:8888
            - --probes-listen=0.0.0.0:8080
            - --scheduler-lease=npusched/npusched-scheduler
            - --metrics-auth
            - --config=/etc/npusched/settings.yaml
            - --log-level=info
          image: "npusched:0.1.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: metrics, containerPort: 8080}
          # Losing the API server makes a daemon unready. A restart would not help, so it stays live.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/npusched, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 500m
              memory: 256Mi
        - name: kube-scheduler
          image: "registry.k8s.io/kube-scheduler:v1.34.3"
          imagePullPolicy: IfNotPresent
          command: [kube-scheduler]
          args:
            - --config=/etc/npusched/kube-scheduler.yaml
            - --bind-address=0.0.0.0
            - --secure-port=10259
            - --authentication-skip-lookup
          ports:
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/npusched, readOnly: true}
          resources:
            limits:
              memory: 4Gi
            requests:
              cpu: 200m
              memory: 256Mi
