{{- define "wattshed.gatedNamespaces" -}}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: In
      values: {{ toJson .Values.gate.namespaces }}
{{- end }}

{{- define "wattshed.isOurs" -}}
(has(object.metadata.labels) && 'wattshed.io/gang' in object.metadata.labels)
|| has(object.spec.resourceClaims)
|| (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
  has(c.resources) && has(c.resources.limits) && c.resources.limits.exists(name,
    name.matches('^(nvidia|amd)[.]com/(gpu|mig-.+)([.]shared)?$')
    && string(c.resources.limits[name]) != '0'))
{{- end }}

{{- define "wattshed.hasGate" -}}
{{ . }}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'wattshed.io/placement')
{{- end }}

{{- $gate := .Values.gate }}
{{- $isGating := and $gate.namespaces (not .Values.observe) }}

{{- if and $isGating $gate.add }}
{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- if not $version }}
{{- fail "gate.add needs MutatingAdmissionPolicy, which this cluster does not serve; turn it on, or set gate.add=false and put the gate in your pod templates" }}
{{- end }}
{{- $add := list . "add-gate" }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "wattshed.clusterMetadata" $add | nindent 2 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    {{- include "wattshed.gatedNamespaces" . | nindent 4 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: uses-gpus
      expression: |-
        {{- include "wattshed.isOurs" . | nindent 8 }}
    # A pod that names its node cannot have a gate.
    - name: needs-the-gate
      expression: |-
        !has(object.spec.nodeName) && !{{ include "wattshed.hasGate" "object" }}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: |-
          Object{spec: Object.spec{
            schedulingGates: [Object.spec.schedulingGates{name: 'wattshed.io/placement'}]
          }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "wattshed.clusterMetadata" $add | nindent 2 }}
spec:
  policyName: {{ include "wattshed.name" $add }}
{{- end }}

{{- if and $isGating $gate.require }}
{{- $require := list . "require-gate" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "wattshed.clusterMetadata" $require | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "wattshed.gatedNamespaces" . | nindent 4 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: has-no-gate
      expression: |-
        !{{ include "wattshed.hasGate" "object" }}
    - name: uses-gpus
      expression: |-
        {{- include "wattshed.isOurs" . | nindent 8 }}
  validations:
    # A kubelet's own request is for a static pod, which runs already.
    - expression: |-
        request.operation != 'CREATE' || 'system:nodes' in request.userInfo.groups
      message: >-
        a GPU pod in this namespace is placed by Wattshed; give it
        spec.schedulingGates: [{name: wattshed.io/placement}], and no nodeName
    - expression: |-
        request.operation != 'UPDATE' || !{{ include "wattshed.hasGate" "oldObject" }}
        || authorizer.group('coordination.k8s.io').resource('leases')
          .namespace('{{ .Release.Namespace }}').name('wattshed-kubernetes').check('update').allowed()
      message: only Wattshed lifts its gate; kubectl describe says why the pod waits
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "wattshed.clusterMetadata" $require | nindent 2 }}
spec:
  policyName: {{ include "wattshed.name" $require }}
  validationActions: [Deny]
{{- end }}
