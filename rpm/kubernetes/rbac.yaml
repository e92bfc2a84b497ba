# The provisioner's account. It reads no Secret outside its own namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: lungate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: provisioner
  namespace: lungate
---
# It runs on a gateway and not in a pod, so it needs a token that lasts.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: provisioner-token
  namespace: lungate
  annotations:
    kubernetes.io/service-account.name: provisioner
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lungate-provisioner
rules:
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lungate-provisioner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lungate-provisioner}
subjects:
- {kind: ServiceAccount, name: provisioner, namespace: lungate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: provisioner
  namespace: lungate
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: provisioner
  namespace: lungate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: provisioner}
subjects:
- {kind: ServiceAccount, name: provisioner, namespace: lungate}
