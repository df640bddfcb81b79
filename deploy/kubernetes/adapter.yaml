# For the system `crm`. Copy it for each system.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: morhub-crm
  labels: { app: morhub }
spec:
  replicas: 1
  # A second copy waits, and is not ready, until the first has stopped.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: morhub, part: crm }
  template:
    metadata:
      labels: { app: morhub, part: crm }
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
        # Without a writable /tmp, the adapter would keep its index in memory.
        - name: tmp
          emptyDir: {}
      containers:
        - name: morhub
          image: registry.example/morhub:0.2.0
          args: [run, --only, crm, --listen, "0.0.0.0:8750"]
          env:
            - { name: MORHUB_LOG_FORMAT, value: json }
            - name: CRM_URL
              valueFrom: { secretKeyRef: { name: morhub-crm, key: CRM_URL } }
            - name: MORHUB_HUB__BROKER
              valueFrom: { secretKeyRef: { name: morhub-crm, key: MORHUB_HUB__BROKER } }
          ports:
            - { name: http, containerPort: 8750 }
          volumeMounts:
            - { name: config, mountPath: /etc/morhub, readOnly: true }
            - { name: tmp, mountPath: /tmp }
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
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
