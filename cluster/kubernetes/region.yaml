# A region of three nodes in the namespace `allot`. First make its Secret:
#
#   allot cert ca
#   allot cert issue node --role peer --host '*.allot.allot.svc,localhost'
#   allot token create ops --role admin
#   kubectl create namespace allot
#   kubectl --namespace allot create secret generic allot-node --from-file=tokens.yaml \
#     --from-file=certs/ca.pem --from-file=certs/node.pem --from-file=certs/node.key
apiVersion: v1
kind: ConfigMap
metadata:
  name: allot
  namespace: allot
data:
  node.yaml: |
    region: r1
    data_dir: /var/lib/allot/data
    members:
      0: allot-0.allot.allot.svc:7400
      1: allot-1.allot.allot.svc:7400
      2: allot-2.allot.allot.svc:7400
    listen: {grpc: 0.0.0.0:7400, http: 0.0.0.0:7401}
    tls: {ca: ca.pem, cert: node.pem, key: node.key}
    tokens: tokens.yaml
---
apiVersion: v1
kind: Service
metadata:
  name: allot
  namespace: allot
spec:
  clusterIP: None
  # A node becomes ready only after it has found the others.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: allot}
  ports:
    - {name: grpc, port: 7400}
    - {name: https, port: 7401}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: allot
  namespace: allot
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: allot}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: allot
  namespace: allot
spec:
  serviceName: allot
  replicas: 3
  # A new cluster starts once all its members are up.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/name: allot}
  template:
    metadata:
      labels: {app.kubernetes.io/name: allot}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: allot}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: allot}
      containers:
        - name: allot
          image: allot:0.1.0
          args: [serve, --config, /etc/allot/node.yaml, --log-format, json]
          env:
            - name: ALLOT_NODE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: https, containerPort: 7401}
          # Loading a large snapshot takes a while.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
          # No CPU limit: throttling delays heartbeats and every waiting request.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/allot, readOnly: true}
            - {name: data, mountPath: /var/lib/allot}
      volumes:
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: allot}
              - secret: {name: allot-node}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
