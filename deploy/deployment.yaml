# The Secret "unjam" holds REDIS_URL or DATABASE_URL, UNJAM_PASSWORD, UNJAM_ALERT_URLS, and UNJAM_STATE:
# a PostgreSQL URL, which the replicas share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: unjam
spec:
  replicas: 2
  selector:
    matchLabels: { app: unjam }
  template:
    metadata:
      labels: { app: unjam }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: unjam
          image: registry.example.com/unjam:0.3.0
          args: [serve, --host, 0.0.0.0, --port, "8377", --public-url, "https://unjam.example.com"]
          envFrom:
            - secretRef: { name: unjam }
          ports:
            - { name: http, containerPort: 8377 }
          readinessProbe:
            httpGet: { path: /healthz, port: http }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 30
            failureThreshold: 10
          resources:
            requests: { cpu: 100m, memory: 192Mi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
---
apiVersion: v1
kind: Service
metadata:
  name: unjam
spec:
  selector: { app: unjam }
  ports:
    - { name: http, port: 80, targetPort: http }
