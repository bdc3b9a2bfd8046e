# Not yet run. Two replicas on PostgreSQL, inside a mesh that encrypts their traffic. First:
#   kubectl create secret generic authz --from-file=tokens.json --from-file=keys.json --from-file=db
#   kubectl create configmap authz --from-file=authz.toml
# The file "db" holds the postgresql:// URL, with no line break.
apiVersion: apps/v1
kind: Deployment
metadata: {name: authz}
spec:
  replicas: 2
  selector: {matchLabels: {app: authz}}
  template:
    metadata: {labels: {app: authz}}
    spec:
      enableServiceLinks: false  # otherwise the Service named authz injects AUTHZ_ variables
      containers:
        - name: authz
          image: authz:0.1.0
          args: [serve, --tokens=/secrets/tokens.json, --keys=/secrets/keys.json, --config=/config/authz.toml]
          env:
            - {name: AUTHZ_DB, valueFrom: {secretKeyRef: {name: authz, key: db}}}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
          # Liveness ignores the store, because restarting the pod would not fix the database.
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2}
          resources: {requests: {cpu: 1, memory: 256Mi}, limits: {memory: 512Mi}}
          securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true}
          # Mount whole folders, because Kubernetes never updates a file mounted by subPath.
          volumeMounts:
            - {name: secrets, mountPath: /secrets}
            - {name: config, mountPath: /config}
      volumes:
        - {name: secrets, secret: {secretName: authz}}
        - {name: config, configMap: {name: authz}}
---
apiVersion: v1
kind: Service
metadata: {name: authz}
spec:
  selector: {app: authz}
  ports:
    - {name: grpc, port: 50051}
    - {name: http, port: 8080}
