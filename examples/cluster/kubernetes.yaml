# Converts a corpus as an indexed job. When it is complete, publish the result:
#
#   kubectl apply -f kubernetes.yaml
#   kubectl wait --for=condition=complete --timeout=24h job/convert-corpus
#   shardctl index s3://bucket/corpus
apiVersion: batch/v1
kind: Job
metadata:
  name: convert-corpus
spec:
  completionMode: Indexed
  completions: 64
  parallelism: 16
  backoffLimitPerIndex: 3
  template:
    metadata:
      labels:
        app: convert-corpus
    spec:
      restartPolicy: Never
      containers:
        - name: convert
          # Any image that has shardctl on its PATH.
          image: your-image-with-shardctl
          command: [shardctl, convert, s3://bucket/raw/, -o, s3://bucket/corpus, --task, $(TASK)/64]
          env:
            - name: TASK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: { cpu: "16", memory: 2Gi }
