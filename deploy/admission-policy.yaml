# Written by `make manifests`. Do not edit.
---
# Source: npusched/templates/admission-policy.yaml
# The device plugin hands a pod whichever chips its annotations name, even those of another pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: npusched-chip-annotations
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status]
  matchConditions:
    - name: has-chip-annotations
      expression: >-
        [object, oldObject].exists(pod, pod != null && has(pod.metadata.annotations) &&
        pod.metadata.annotations.exists(k, (k.startsWith('huawei.com/Ascend') || k.startsWith('huawei.com/npu') || k in ['predicate-time', 'npusched.io/admitted-to', 'npusched.io/admitted-for'])))
  variables:
    - name: before
      expression: >-
        oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}
    - name: after
      expression: >-
        has(object.metadata.annotations) ? object.metadata.annotations : {}
    - name: changed
      expression: >-
        variables.after.exists(k, (k.startsWith('huawei.com/Ascend') || k.startsWith('huawei.com/npu') || k in ['predicate-time', 'npusched.io/admitted-to', 'npusched.io/admitted-for']) &&
        !(k in variables.before && variables.before[k] == variables.after[k])) ||
        variables.before.exists(k, (k.startsWith('huawei.com/Ascend') || k.startsWith('huawei.com/npu') || k in ['predicate-time', 'npusched.io/admitted-to', 'npusched.io/admitted-for']) && !(k in variables.after))
    # Our Binding overwrites what a waiting pod says of its chips. Another scheduler's does not.
    - name: binding
      expression: >-
        (has(object.spec.nodeName) && object.spec.nodeName != '') ||
        (!(object.spec.schedulerName in ["npu-scheduler"]) &&
        [object.spec.containers, has(object.spec.initContainers) ? object.spec.initContainers : []]
        .exists(list, list.exists(c, has(c.resources) && has(dyn(c.resources).limits) &&
        dyn(c.resources).limits.exists(name, name.startsWith('huawei.com/')))))
    # kube-system's workload controllers create pods from tenants' templates.
    - name: forTenant
      expression: >-
        request.operation == 'CREATE' && request.userInfo.username.endsWith('-controller')
    - name: trusted
      expression: >-
        request.userInfo.username in ["system:serviceaccount:npusched:npusched-scheduler","system:serviceaccount:volcano-system:volcano-scheduler"] ||
        (request.userInfo.username.startsWith('system:serviceaccount:kube-system:') && !variables.forTenant) ||
        authorizer.group('admissionregistration.k8s.io').resource('validatingadmissionpolicies').check('delete').allowed()
  validations:
    - expression: "!variables.changed || !variables.binding || variables.trusted"
      reason: Forbidden
      message: >-
        only the scheduler and the device plugin may set the annotations huawei.com/Ascend*,
        huawei.com/npu*, predicate-time, npusched.io/admitted-to and npusched.io/admitted-for. Leave
        them as they are, and out of new pods.
---
# Source: npusched/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: npusched-chip-annotations
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  policyName: npusched-chip-annotations
  validationActions: [Deny]
---
# Source: npusched/templates/user-policy.yaml
# A queue's perUser and the report go by npusched.io/user, so nobody may give another's name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: npusched-user-names
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE], resources: [pods/status]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
      - {apiGroups: ["apps"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {apiGroups: ["batch"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs]}
      - {apiGroups: ["batch"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [cronjobs]}
      - {apiGroups: ["batch.volcano.sh"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs]}
      - {apiGroups: ["mindxdl.gitee.com"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [ascendjobs]}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [pytorchjobs]}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [tfjobs]}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [mpijobs]}
      - {apiGroups: ["jobset.x-k8s.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobsets]}
      - {apiGroups: ["trainer.kubeflow.org"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [trainjobs]}
      - {apiGroups: ["trainer.kubeflow.org"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [trainingruntimes]}
      - {apiGroups: ["leaderworkerset.x-k8s.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [leaderworkersets]}
      - {apiGroups: ["ray.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [rayclusters]}
      - {apiGroups: ["ray.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [rayjobs]}
      - {apiGroups: ["ray.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [rayjobs]}
      - {apiGroups: ["ray.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [rayservices]}
      - {apiGroups: ["mindcluster.huawei.com"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [instancesets]}
      - {apiGroups: ["mindcluster.huawei.com"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [inferservices]}
      - {apiGroups: ["mindcluster.huawei.com"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [inferservicesets]}
      - {apiGroups: ["scheduling.volcano.sh"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [podgroups]}
      - {apiGroups: ["scheduling.x-k8s.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [podgroups]}
      - {apiGroups: ["scheduling.k8s.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [podgroups]}
  matchConditions:
    - name: may-name-a-user
      expression: >-
        request.resource.resource != 'pods' ||
        'npusched.io/user' in dyn(object).metadata.?labels.orValue({}) ||
        'npusched.io/user' in dyn(object).metadata.?annotations.orValue({})
  variables:
    - name: newPlaces
      expression: >-
        [dyn(object)].filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata'])
        + (request.resource.resource in ["replicationcontrollers"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["deployments","replicasets","statefulsets","daemonsets"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["jobs"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["cronjobs"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'jobTemplate' in x).map(x, x['jobTemplate']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["cronjobs"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'jobTemplate' in x).map(x, x['jobTemplate']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["jobs"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'tasks' in x).map(x, x['tasks']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["ascendjobs"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicaSpecs' in x).map(x, x['replicaSpecs']).filter(x, type(x) == map).map(x, dyn(x.map(k, x[k]))) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["pytorchjobs"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'pytorchReplicaSpecs' in x).map(x, x['pytorchReplicaSpecs']).filter(x, type(x) == map).map(x, dyn(x.map(k, x[k]))) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["tfjobs"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'tfReplicaSpecs' in x).map(x, x['tfReplicaSpecs']).filter(x, type(x) == map).map(x, dyn(x.map(k, x[k]))) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["mpijobs"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'mpiReplicaSpecs' in x).map(x, x['mpiReplicaSpecs']).filter(x, type(x) == map).map(x, dyn(x.map(k, x[k]))) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["jobsets"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicatedJobs' in x).map(x, x['replicatedJobs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["jobsets"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicatedJobs' in x).map(x, x['replicatedJobs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["trainjobs"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']) : [])
        + (request.resource.resource in ["trainjobs"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'podTemplateOverrides' in x).map(x, x['podTemplateOverrides']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["trainingruntimes"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["trainingruntimes"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicatedJobs' in x).map(x, x['replicatedJobs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["trainingruntimes"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicatedJobs' in x).map(x, x['replicatedJobs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["leaderworkersets"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'leaderWorkerTemplate' in x).map(x, x['leaderWorkerTemplate']).filter(x, type(x) == map && 'leaderTemplate' in x).map(x, x['leaderTemplate']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["leaderworkersets"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'leaderWorkerTemplate' in x).map(x, x['leaderWorkerTemplate']).filter(x, type(x) == map && 'workerTemplate' in x).map(x, x['workerTemplate']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayclusters"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']) : [])
        + (request.resource.resource in ["rayclusters"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayclusters"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0] : [])
        + (request.resource.resource in ["rayclusters"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayjobs"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterSpec' in x).map(x, x['rayClusterSpec']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']) : [])
        + (request.resource.resource in ["rayjobs"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterSpec' in x).map(x, x['rayClusterSpec']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayjobs"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterSpec' in x).map(x, x['rayClusterSpec']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0] : [])
        + (request.resource.resource in ["rayjobs"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterSpec' in x).map(x, x['rayClusterSpec']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayjobs"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'submitterPodTemplate' in x).map(x, x['submitterPodTemplate']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayservices"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterConfig' in x).map(x, x['rayClusterConfig']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']) : [])
        + (request.resource.resource in ["rayservices"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterConfig' in x).map(x, x['rayClusterConfig']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayservices"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterConfig' in x).map(x, x['rayClusterConfig']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0] : [])
        + (request.resource.resource in ["rayservices"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterConfig' in x).map(x, x['rayClusterConfig']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["instancesets"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["instancesets"] ?
        [dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["inferservices"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'roles' in x).map(x, x['roles']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["inferservices"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'roles' in x).map(x, x['roles']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["inferservicesets"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'roles' in x).map(x, x['roles']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["inferservicesets"] ?
        ([dyn(object)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'roles' in x).map(x, x['roles']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
    - name: newNames
      expression: >-
        (variables.newPlaces.filter(x, type(x) == map && 'labels' in x).map(x, x['labels']) +
        variables.newPlaces.filter(x, type(x) == map && 'annotations' in x).map(x, x['annotations']))
        .filter(x, type(x) == map && 'npusched.io/user' in x).map(x, x['npusched.io/user']).filter(name, name != '')
    - name: oldPlaces
      expression: >-
        [dyn(oldObject)].filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata'])
        + (request.resource.resource in ["replicationcontrollers"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["deployments","replicasets","statefulsets","daemonsets"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["jobs"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["cronjobs"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'jobTemplate' in x).map(x, x['jobTemplate']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["cronjobs"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'jobTemplate' in x).map(x, x['jobTemplate']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["jobs"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'tasks' in x).map(x, x['tasks']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["ascendjobs"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicaSpecs' in x).map(x, x['replicaSpecs']).filter(x, type(x) == map).map(x, dyn(x.map(k, x[k]))) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["pytorchjobs"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'pytorchReplicaSpecs' in x).map(x, x['pytorchReplicaSpecs']).filter(x, type(x) == map).map(x, dyn(x.map(k, x[k]))) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["tfjobs"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'tfReplicaSpecs' in x).map(x, x['tfReplicaSpecs']).filter(x, type(x) == map).map(x, dyn(x.map(k, x[k]))) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["mpijobs"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'mpiReplicaSpecs' in x).map(x, x['mpiReplicaSpecs']).filter(x, type(x) == map).map(x, dyn(x.map(k, x[k]))) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["jobsets"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicatedJobs' in x).map(x, x['replicatedJobs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["jobsets"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicatedJobs' in x).map(x, x['replicatedJobs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["trainjobs"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']) : [])
        + (request.resource.resource in ["trainjobs"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'podTemplateOverrides' in x).map(x, x['podTemplateOverrides']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["trainingruntimes"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["trainingruntimes"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicatedJobs' in x).map(x, x['replicatedJobs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["trainingruntimes"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'replicatedJobs' in x).map(x, x['replicatedJobs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["leaderworkersets"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'leaderWorkerTemplate' in x).map(x, x['leaderWorkerTemplate']).filter(x, type(x) == map && 'leaderTemplate' in x).map(x, x['leaderTemplate']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["leaderworkersets"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'leaderWorkerTemplate' in x).map(x, x['leaderWorkerTemplate']).filter(x, type(x) == map && 'workerTemplate' in x).map(x, x['workerTemplate']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayclusters"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']) : [])
        + (request.resource.resource in ["rayclusters"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayclusters"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0] : [])
        + (request.resource.resource in ["rayclusters"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayjobs"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterSpec' in x).map(x, x['rayClusterSpec']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']) : [])
        + (request.resource.resource in ["rayjobs"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterSpec' in x).map(x, x['rayClusterSpec']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayjobs"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterSpec' in x).map(x, x['rayClusterSpec']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0] : [])
        + (request.resource.resource in ["rayjobs"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterSpec' in x).map(x, x['rayClusterSpec']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayjobs"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'submitterPodTemplate' in x).map(x, x['submitterPodTemplate']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayservices"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterConfig' in x).map(x, x['rayClusterConfig']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']) : [])
        + (request.resource.resource in ["rayservices"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterConfig' in x).map(x, x['rayClusterConfig']).filter(x, type(x) == map && 'headGroupSpec' in x).map(x, x['headGroupSpec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["rayservices"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterConfig' in x).map(x, x['rayClusterConfig']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0] : [])
        + (request.resource.resource in ["rayservices"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'rayClusterConfig' in x).map(x, x['rayClusterConfig']).filter(x, type(x) == map && 'workerGroupSpecs' in x).map(x, x['workerGroupSpecs']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["instancesets"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["instancesets"] ?
        [dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["inferservices"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'roles' in x).map(x, x['roles']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["inferservices"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'roles' in x).map(x, x['roles']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["inferservicesets"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'roles' in x).map(x, x['roles']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
        + (request.resource.resource in ["inferservicesets"] ?
        ([dyn(oldObject)].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'roles' in x).map(x, x['roles']).filter(x, type(x) == list) + [dyn([])])[0].filter(x, type(x) == map && 'spec' in x).map(x, x['spec']).filter(x, type(x) == map && 'template' in x).map(x, x['template']).filter(x, type(x) == map && 'metadata' in x).map(x, x['metadata']) : [])
    - name: oldNames
      expression: >-
        (variables.oldPlaces.filter(x, type(x) == map && 'labels' in x).map(x, x['labels']) +
        variables.oldPlaces.filter(x, type(x) == map && 'annotations' in x).map(x, x['annotations']))
        .filter(x, type(x) == map && 'npusched.io/user' in x).map(x, x['npusched.io/user']).filter(name, name != '')
    - name: added
      expression: "variables.newNames.filter(name, !(name in variables.oldNames))"
    # A controller copies names from an owner that has passed this policy. It is known by its
    # right to create such objects in every namespace, since anyone can write an owner reference.
    - name: controller
      expression: >-
        (request.userInfo.username.startsWith('system:serviceaccount:') ||
        request.userInfo.username == 'system:kube-controller-manager') &&
        dyn(object).metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in ["Pod","ReplicationController","Deployment","ReplicaSet","StatefulSet","DaemonSet","Job","CronJob","AscendJob","PyTorchJob","TFJob","MPIJob","JobSet","TrainJob","LeaderWorkerSet","RayCluster","RayJob","RayService","InstanceSet","InferService","InferServiceSet"]) &&
        authorizer.group(request.resource.group).resource(request.resource.resource).check('create').allowed()
    - name: trusted
      expression: >-
        request.userInfo.username in [] ||
        variables.controller || authorizer.group('admissionregistration.k8s.io').resource('validatingadmissionpolicies').check('delete').allowed()
  validations:
    # Two names would be read as a third, whose perUser nothing has used yet.
    - expression: >-
        size(variables.added) == 0 ||
        [request.userInfo.username, request.namespace].exists(own, variables.newNames.all(name, name == own)) ||
        variables.trusted
      reason: Forbidden
      messageExpression: >-
        'npusched.io/user may name only yourself. Set it to "' + request.userInfo.username +
        '" wherever it stands, or remove it. Use an annotation if that name has @ or : in it.'
---
# Source: npusched/templates/user-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: npusched-user-names
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  policyName: npusched-user-names
  validationActions: [Deny]
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: npusched-own-pod-edits
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: our-account
      expression: 'request.userInfo.username in ["system:serviceaccount:npusched:npusched-operator"]'
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  validations:
    - expression: >-
        dyn(object.spec).all(k, k in ['activeDeadlineSeconds'] || (k in dyn(oldObject.spec) && dyn(oldObject.spec)[k] == dyn(object.spec)[k])) && dyn(oldObject.spec).all(k, k in ['activeDeadlineSeconds'] || k in dyn(object.spec))
      reason: Forbidden
      message: npusched may not change a pod's spec, but for its deadline
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: npusched-own-config-maps
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: our-account
      expression: 'request.userInfo.username in ["system:serviceaccount:npusched:npusched-scheduler","system:serviceaccount:npusched:npusched-operator"]'
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [configmaps]}
  variables:
    - {name: name, expression: "(object != null ? object : oldObject).metadata.name"}
    - {name: atHome, expression: "request.namespace == 'npusched'"}
  validations:
    # The settings and the weighers are code that runs with both accounts' rights.
    - expression: >-
        request.userInfo.username.endsWith('-scheduler') ?
        variables.name in ['npusched-schedule', 'npusched-answers', 'npusched-settings'] :
        variables.name == 'npusched-status' ||
        variables.name.startsWith('reset-config-') || variables.name.startsWith('fault-config-') ||
        (request.namespace + '/' + variables.name) in ['mindx-dl/job-reschedule-reason',
        'volcano-system/vcjob-fault-npu-cm', 'volcano-system/tor-share-cm'] ||
        (variables.atHome &&
        !(variables.name in ['npusched-config', '']))
      reason: Forbidden
      message: npusched may write only its own state and the ConfigMaps that it publishes
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: npusched-own-workload-edits
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: our-account
      expression: 'request.userInfo.username in ["system:serviceaccount:npusched:npusched-operator"]'
  matchConstraints:
    resourceRules:
      - apiGroups: [apps, batch, batch.volcano.sh, scheduling.volcano.sh, kubeflow.org, ray.io, kueue.x-k8s.io, leaderworkerset.x-k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: ["*"]
  variables:
    - {name: new, expression: "has(object.spec) ? dyn(object.spec) : dyn({})"}
    - {name: old, expression: "has(oldObject.spec) ? dyn(oldObject.spec) : dyn({})"}
    # The fields of a spec that may change. `runPolicy` and `tasks` are narrowed below.
    - name: ours
      expression: >-
        {'apps': ['replicas'],
        'batch': ['suspend', 'parallelism', 'completions', 'activeDeadlineSeconds'],
        'batch.volcano.sh': ['minAvailable', 'tasks'],
        'scheduling.volcano.sh': [''],
        'kubeflow.org': ['runPolicy'],
        'ray.io': request.resource.resource == 'rayjobs' ?
        ['activeDeadlineSeconds', 'shutdownAfterJobFinishes'] : ['suspend'],
        'kueue.x-k8s.io': ['active'],
        'leaderworkerset.x-k8s.io': ['replicas']}[request.resource.group]
    - {name: newPolicy, expression: "has(variables.new.runPolicy) ? variables.new.runPolicy : dyn({})"}
    - {name: newTasks, expression: "has(variables.new.tasks) ? variables.new.tasks : dyn([])"}
    - {name: oldPolicy, expression: "has(variables.old.runPolicy) ? variables.old.runPolicy : dyn({})"}
    - {name: oldTasks, expression: "has(variables.old.tasks) ? variables.old.tasks : dyn([])"}
  validations:
    - expression: >-
        variables.new.all(k, k in variables.ours || (k in variables.old && variables.old[k] == variables.new[k])) && variables.old.all(k, k in variables.ours || k in variables.new) &&
        variables.newPolicy.all(k, k in ['suspend'] || (k in variables.oldPolicy && variables.oldPolicy[k] == variables.newPolicy[k])) && variables.oldPolicy.all(k, k in ['suspend'] || k in variables.newPolicy) &&
        (variables.newTasks == variables.oldTasks ||
        (size(variables.newTasks) == 1 && size(variables.oldTasks) == 1 &&
        variables.newTasks[0].all(k, k in ['replicas', 'minAvailable'] || (k in variables.oldTasks[0] && variables.oldTasks[0][k] == variables.newTasks[0][k])) && variables.oldTasks[0].all(k, k in ['replicas', 'minAvailable'] || k in variables.newTasks[0])))
      reason: Forbidden
      message: npusched may only suspend, resize or end a workload
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: npusched-own-commands
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: our-account
      expression: 'request.userInfo.username in ["system:serviceaccount:npusched:npusched-operator"]'
  matchConstraints:
    resourceRules:
      - {apiGroups: [bus.volcano.sh], apiVersions: ["*"], operations: [CREATE], resources: [commands]}
  validations:
    - expression: object.action == 'TerminateJob'
      reason: Forbidden
      message: npusched may give Volcano no command but TerminateJob
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: npusched-own-node-edits
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: our-account
      expression: 'request.userInfo.username in ["system:serviceaccount:npusched:npusched-operator"]'
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  variables:
    - {name: new, expression: "has(object.metadata.labels) ? object.metadata.labels : {}"}
    - {name: old, expression: "has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}"}
    - {name: newTaints, expression: "has(object.spec.taints) ? object.spec.taints : []"}
    - {name: oldTaints, expression: "has(oldObject.spec.taints) ? oldObject.spec.taints : []"}
  validations:
    - expression: >-
        variables.new.all(k, k.startsWith('npusched.io/') ||
        (k in variables.old && variables.old[k] == variables.new[k])) &&
        variables.old.all(k, k.startsWith('npusched.io/') || k in variables.new) &&
        variables.newTaints.filter(t, !t.key.startsWith('npusched.io/')) ==
        variables.oldTaints.filter(t, !t.key.startsWith('npusched.io/'))
      reason: Forbidden
      message: npusched may change only a node's npusched.io/ labels and taints
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: npusched-own-pod-edits
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  policyName: npusched-own-pod-edits
  validationActions: [Deny]
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: npusched-own-config-maps
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  policyName: npusched-own-config-maps
  validationActions: [Deny]
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: npusched-own-workload-edits
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  policyName: npusched-own-workload-edits
  validationActions: [Deny]
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: npusched-own-commands
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  policyName: npusched-own-commands
  validationActions: [Deny]
---
# Source: npusched/templates/account-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: npusched-own-node-edits
  labels:
    app.kubernetes.io/name: npusched
    app.kubernetes.io/instance: "npusched"
spec:
  policyName: npusched-own-node-edits
  validationActions: [Deny]
