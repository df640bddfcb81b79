apiVersion: apps/v1
kind: Deployment
metadata:
  name: morhub-master
  labels: { app: morhub }
spec:
  # One is active and one stands by. The store must be in PostgreSQL.
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: morhub, part: master }
  template:
    metadata:
      labels: { app: morhub, part: master }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: config
          configMap: { name: morhub }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: morhub, part: master }
      containers:
        - name: morhub
          image: registry.example/morhub:0.2.0
          args: [run, --only, master, --listen, "0.0.0.0:8750"]
          env:
            - { name: MORHUB_LOG_FORMAT, value: json }
            - name: MORHUB_HUB__STORE
              valueFrom: { secretKeyRef: { name: morhub-master, key: MORHUB_HUB__STORE } }
            - name: MORHUB_HUB__BROKER
              valueFrom: { secretKeyRef: { name: morhub-master, key: MORHUB_HUB__BROKER } }
            - name: MORHUB_HUB__TOKEN
              valueFrom: { secretKeyRef: { name: morhub-master, key: MORHUB_HUB__TOKEN } }
          ports:
            - { name: http, containerPort: 8750 }
          volumeMounts:
            - { name: config, mountPath: /etc/morhub, readOnly: true }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # The port opens after the first try at connecting, or after an upgrade of the tables.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          # Not /readyz: a standby answers it with 503, so a rolling update would wait for ever. A standby serves
          # the API through the store, so a pod is ready once it can read the store.
          readinessProbe:
            exec:
              command: [/usr/local/bin/morhub, status]
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  name: morhub
spec:
  selector: { app: morhub, part: master }
  ports:
    - { name: http, port: 8750, targetPort: http }
