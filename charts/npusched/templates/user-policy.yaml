{{- /*
Takes (list OBJECT PATH). CEL for the list of the values at that path, such as `spec.tasks.[].name`,
where `[]` is each item of a list and `{}` each value of a map. A path has one of these at most.
What is absent or of another type is left out, so that a malformed object causes no error.
*/}}
{{- define "npusched.at" }}
{{- $found := printf "[dyn(%s)]" (first .) }}
{{- range splitList "." (last .) }}
{{- if eq . "[]" }}
{{- $found = printf "(%s.filter(x, type(x) == list) + [dyn([])])[0]" $found }}
{{- else if eq . "{}" }}
{{- $found = printf "(%s.filter(x, type(x) == map).map(x, dyn(x.map(k, x[k]))) + [dyn([])])[0]" $found }}
{{- else }}
{{- $found = printf "%s.filter(x, type(x) == map && '%s' in x).map(x, x['%s'])" $found . . }}
{{- end }}
{{- end }}
{{- $found }}
{{- end }}

{{- if include "npusched.hasPolicies" . }}
{{- $key := "npusched.io/user" }}
{{- $pod := "template.metadata" }}
{{- $jobs := list "replicatedJobs.[].template.metadata" "replicatedJobs.[].template.spec.template.metadata" }}
{{- $ray := list "headGroupSpec" "headGroupSpec.template.metadata" "workerGroupSpecs.[]" "workerGroupSpecs.[].template.metadata" }}
{{- /* Each resource, with the places in its spec whose labels and annotations reach its pods. */}}
{{- $kinds := list
  (list "" "pods" "" (list))
  (list "" "replicationcontrollers" "spec" (list $pod))
  (list "apps" "deployments replicasets statefulsets daemonsets" "spec" (list $pod))
  (list "batch" "jobs" "spec" (list $pod))
  (list "batch" "cronjobs" "spec.jobTemplate" (list "metadata" "spec.template.metadata"))
  (list "batch.volcano.sh" "jobs" "spec" (list "tasks.[].template.metadata"))
  (list "mindxdl.gitee.com" "ascendjobs" "spec" (list "replicaSpecs.{}.template.metadata"))
  (list "kubeflow.org" "pytorchjobs" "spec" (list "pytorchReplicaSpecs.{}.template.metadata"))
  (list "kubeflow.org" "tfjobs" "spec" (list "tfReplicaSpecs.{}.template.metadata"))
  (list "kubeflow.org" "mpijobs" "spec" (list "mpiReplicaSpecs.{}.template.metadata"))
  (list "jobset.x-k8s.io" "jobsets" "spec" $jobs)
  (list "trainer.kubeflow.org" "trainjobs" "" (list "spec" "spec.podTemplateOverrides.[].metadata"))
  (list "trainer.kubeflow.org" "trainingruntimes" "spec.template" (list "metadata" (print "spec." (first $jobs)) (print "spec." (last $jobs))))
  (list "leaderworkerset.x-k8s.io" "leaderworkersets" "spec.leaderWorkerTemplate" (list "leaderTemplate.metadata" "workerTemplate.metadata"))
  (list "ray.io" "rayclusters" "spec" $ray)
  (list "ray.io" "rayjobs" "spec.rayClusterSpec" $ray)
  (list "ray.io" "rayjobs" "spec" (list "submitterPodTemplate.metadata"))
  (list "ray.io" "rayservices" "spec.rayClusterConfig" $ray)
  (list "mindcluster.huawei.com" "instancesets" "spec" (list "metadata" "spec.template.metadata"))
  (list "mindcluster.huawei.com" "inferservices" "spec.roles.[]" (list "metadata" "spec.template.metadata"))
  (list "mindcluster.huawei.com" "inferservicesets" "spec.template.roles.[]" (list "metadata" "spec.template.metadata"))
  (list "scheduling.volcano.sh" "podgroups" "" (list))
  (list "scheduling.x-k8s.io" "podgroups" "" (list))
  (list "scheduling.k8s.io" "podgroups" "" (list))
}}
{{- $owners := list "Pod" "ReplicationController" "Deployment" "ReplicaSet" "StatefulSet" "DaemonSet" "Job" "CronJob" "AscendJob" "PyTorchJob" "TFJob" "MPIJob" "JobSet" "TrainJob" "LeaderWorkerSet" "RayCluster" "RayJob" "RayService" "InstanceSet" "InferService" "InferServiceSet" }}
# A queue's perUser and the report go by npusched.io/user, so nobody may give another's name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-user-names
  labels:
    {{- include "npusched.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE], resources: [pods/status]}
      {{- range $kinds }}
      - {apiGroups: [{{ first . | quote }}], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [{{ index . 1 | replace " " ", " }}]}
      {{- end }}
  matchConditions:
    - name: may-name-a-user
      expression: >-
        request.resource.resource != 'pods' ||
        '{{ $key }}' in dyn(object).metadata.?labels.orValue({}) ||
        '{{ $key }}' in dyn(object).metadata.?annotations.orValue({})
  variables:
    {{- range $name, $object := dict "new" "object" "old" "oldObject" }}
    - name: {{ $name }}Places
      expression: >-
        {{ include "npusched.at" (list $object "metadata") }}
        {{- range $kind := $kinds }}
        {{- range last $kind }}
        + (request.resource.resource in {{ splitList " " (index $kind 1) | toJson }} ?
        {{ include "npusched.at" (list $object (print (index $kind 2) "." . | trimPrefix ".")) }} : [])
        {{- end }}
        {{- end }}
    - name: {{ $name }}Names
      expression: >-
        (variables.{{ $name }}Places.filter(x, type(x) == map && 'labels' in x).map(x, x['labels']) +
        variables.{{ $name }}Places.filter(x, type(x) == map && 'annotations' in x).map(x, x['annotations']))
        .filter(x, type(x) == map && '{{ $key }}' in x).map(x, x['{{ $key }}']).filter(name, name != '')
    {{- end }}
    - name: added
      expression: "variables.newNames.filter(name, !(name in variables.oldNames))"
    # A controller copies names from an owner that has passed this policy. It is known by its
    # right to create such objects in every namespace, since anyone can write an owner reference.
    - name: controller
      expression: >-
        (request.userInfo.username.startsWith('system:serviceaccount:') ||
        request.userInfo.username == 'system:kube-controller-manager') &&
        dyn(object).metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in {{ toJson $owners }}) &&
        authorizer.group(request.resource.group).resource(request.resource.resource).check('create').allowed()
    - name: trusted
      expression: >-
        request.userInfo.username in {{ toJson .Values.admissionPolicy.trustedSubmitters }} ||
        variables.controller || {{ include "npusched.isAdministrator" . }}
  validations:
    # Two names would be read as a third, whose perUser nothing has used yet.
    - expression: >-
        size(variables.added) == 0 ||
        [request.userInfo.username, request.namespace].exists(own, variables.newNames.all(name, name == own)) ||
        variables.trusted
      reason: Forbidden
      messageExpression: >-
        '{{ $key }} may name only yourself. Set it to "' + request.userInfo.username +
        '" wherever it stands, or remove it. Use an annotation if that name has @ or : in it.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-user-names
  labels:
    {{- include "npusched.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-user-names
  validationActions: [Deny]
{{- end }}
