{{- $this := list . "kubernetes" }}
{{- $name := include "wattshed.name" $this }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wattshed.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "wattshed.clusterMetadata" $this | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceslices]
    verbs: [list, watch]
  {{- if not .Values.observe }}
  - apiGroups: [""]
    resources: [pods, pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  # From Kubernetes 1.36, writing an allocation takes resourceclaims/binding too.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "wattshed.clusterMetadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "wattshed.metadata" $this | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [wattshed-kubernetes]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "wattshed.metadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
