# A resource template that makes a Job, in a library.
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: resource
spec:
  entrypoint: job
  templates:
    - name: job
      resource:
        action: create
        successCondition: status.succeeded > 0
        manifest: |
          apiVersion: batch/v1
          kind: Job
          metadata:
            generateName: job-
          spec:
            template:
              spec:
                restartPolicy: Never
                containers:
                  - name: main
                    image: busybox
