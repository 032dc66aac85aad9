# An application with an Allot sidecar, which it reaches on 127.0.0.1:7406 (gRPC) or 7407 (HTTP).
# First make the sidecar's Secret:
#
#   allot cert issue edge --role edge
#   kubectl create secret generic allot-edge \
#     --from-file=certs/ca.pem --from-file=certs/edge.pem --from-file=certs/edge.key
apiVersion: apps/v1
kind: Deployment
metadata:
  name: directory
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: directory}
  template:
    metadata:
      labels: {app.kubernetes.io/name: directory}
    spec:
      securityContext:
        fsGroup: 10001
      initContainers:
        # As a restartable init container it starts before the application and stops after it. It has no
        # probe, so that an outage of the region never keeps the application from starting.
        - name: allot
          image: allot:0.1.0
          restartPolicy: Always
          args: [edge, --data-dir, /var/lib/allot, --drain, 0s, --log-format, json]
          env:
            - name: ALLOT_ADDR
              value: allot-0.allot.allot.svc:7400,allot-1.allot.allot.svc:7400,allot-2.allot.allot.svc:7400
            - {name: ALLOT_TLS_CA, value: /etc/allot/ca.pem}
            - {name: ALLOT_TLS_CERT, value: /etc/allot/edge.pem}
            - {name: ALLOT_TLS_KEY, value: /etc/allot/edge.key}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: allot-certs, mountPath: /etc/allot, readOnly: true}
            - {name: allot-state, mountPath: /var/lib/allot}
      containers:
        - name: directory
          image: directory:1.0.0
      volumes:
        - name: allot-certs
          secret:
            secretName: allot-edge
            defaultMode: 288 # 0440
        - name: allot-state
          emptyDir: {}
