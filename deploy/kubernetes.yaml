# One agent on each node. Set `url` and `image`, then: kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: ebprof
  labels:
    # The other levels forbid hostPID, hostPath and these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ebprof
  namespace: ebprof
data:
  agent.toml: |
    url = "http://pyroscope.pyroscope.svc:4040"
    interval = "15s"
    frequency = 99
    listen = "0.0.0.0:9464"
    host_root = "/host"

    # Without a target every process is profiled, under its container's or its program's name.
    # [[target]]
    # service = "checkout"
    # namespace = "^shop$"
    # pod = "^checkout-"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ebprof
  namespace: ebprof
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ebprof
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ebprof
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: kubernetes.io/arch, operator: In, values: [amd64, arm64] }
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: registry.example/ebprof:0.1.0
          # The pod's own host name is not the node's.
          args: [agent, --config, /etc/ebprof/agent.toml, --label, "hostname=$(NODE_NAME)"]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          # For credentials such as PYROSCOPE_AUTH_TOKEN.
          envFrom:
            - secretRef:
                name: ebprof
                optional: true
          ports:
            - name: metrics
              containerPort: 9464
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            initialDelaySeconds: 10
            periodSeconds: 20
            timeoutSeconds: 5
          # No CPU limit: a throttled agent loses samples when the node is busiest.
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Debian's and Ubuntu's kernels open no perf event without SYS_ADMIN. The agent gives
              # it up as it starts, and keeps it only in a confined child that opens such events.
              # IPC_LOCK is for perf's buffers, as a pod cannot set its limit on locked memory.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYS_ADMIN, IPC_LOCK]
            # A container's usual profiles keep it from bpf(2) or from other containers' /proc.
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: config
              mountPath: /etc/ebprof
              readOnly: true
            - name: state
              mountPath: /var/lib/ebprof
            - name: container-logs
              mountPath: /host/var/log/containers
              readOnly: true
            - name: pod-logs
              mountPath: /host/var/log/pods
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: ebprof
        # Windows that are not yet delivered wait on the node, so that they outlive the pod.
        - name: state
          hostPath:
            path: /var/lib/ebprof
            type: DirectoryOrCreate
        # The names of kubelet's log files give each container's name, pod and namespace.
        - name: container-logs
          hostPath:
            path: /var/log/containers
        - name: pod-logs
          hostPath:
            path: /var/log/pods
