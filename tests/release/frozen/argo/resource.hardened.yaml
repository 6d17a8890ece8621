# A resource template that makes a Job, in a library.
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: resource
spec:
  entrypoint: job
  podMetadata:
    annotations:
      bide/policy: '{"version":1}'
  templates:
    - name: job
      retryStrategy:
        limit: '305'
        retryPolicy: Always
        backoff:
          duration: 5s
          factor: 2
          cap: 4m48s
        expression: '/* bide v1 700b.392d.6b48.eb57.- */ lastRetry.message matches `^(main: )?Error \(exit code \d+\): no more retries Error from server[^:]*: (error when creating "[^"]*": )?(\S+ "\S*" is forbidden: (exceeded quota: |status unknown for quota: )|admission webhook "\S*" denied the request: .*exceeded quota|Operation cannot be fulfilled on resourcequotas |Internal error occurred: resource quota evaluation timed out)`'
      resource:
        action: create
        flags:
          - '--field-manager=bide/{{pod.name}}'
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
