# The Secret "unjam" holds REDIS_URL, DATABASE_URL or both. A Job fails when work has stopped or cannot be checked.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: unjam-scan
spec:
  schedule: "*/10 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 540
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: unjam
              image: registry.example.com/unjam:0.3.0
              args: [scan, --fail-on, critical]
              envFrom:
                - secretRef: { name: unjam }
              resources:
                requests: { cpu: 100m, memory: 128Mi }
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
