# Prometheus rules for bide. Load the file with `rule_files`, or put its `groups` in a
# PrometheusRule. The thresholds are a start: set them to what is usual in your cluster.
groups:
  - name: bide
    rules:
      - alert: BideIsDown
        expr: absent(bide_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of bide answers.
          description: Hopeless pods hang again, and no task of the connector starts or ends.

      - alert: BideHasNoLeader
        expr: max by (part, served_namespace) (bide_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica leads the {{ $labels.part }} in {{ $labels.served_namespace }}.
          description: Check that the namespace exists, and that bide may write its Leases.

      - alert: BideCannotWatch
        expr: min by (part, served_namespace) (bide_watching) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.part }} has lost sight of {{ $labels.served_namespace }}.
          description: It does not act until it sees again. Its log has the API server's answer.

      - alert: BideIsNotReached
        expr: max by (part) (bide_webhook_reached) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server does not reach bide's {{ $labels.part }}.
          description: The webhook fails open, so it does nothing. Check the firewall before its port.

      - alert: BideIsHindered
        expr: >-
          sum by (part, served_namespace, problem) (
            increase(bide_problems_total{problem!~"passed-over|restarted"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.part }} in {{ $labels.served_namespace }}: {{ $labels.problem }}."
          description: The log names the pods.

      # A counter may first appear above zero, which `increase` alone would miss.
      - alert: BideMissesPartOfANamespace
        expr: >-
          sum by (served_namespace, problem) (
            (bide_problems_total{problem=~"passed-over|restarted"} unless bide_problems_total offset 15m)
            or increase(bide_problems_total{problem=~"passed-over|restarted"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some pods in {{ $labels.served_namespace }} may be unprotected: {{ $labels.problem }}."
          description: >-
            bide passed over an object that it cannot read, or had to start this namespace's
            controller again. The other namespaces are served as usual. The log has the cause.

      # A cause's counter first appears above zero, which `increase` alone would miss.
      - alert: BideEndsManyPods
        expr: >-
          sum by (served_namespace, cause) (
            (bide_actions_total{action="end"} unless bide_actions_total offset 15m)
            or increase(bide_actions_total{action="end"}[15m])
          ) > 50
        labels: {severity: warning}
        annotations:
          summary: Over 50 pods in {{ $labels.served_namespace }} ended for {{ $labels.cause }}.
          description: If the cause is the platform's, lengthen its grace, or go back to --observe.

      - alert: BidePullsAreStuck
        expr: >-
          max by (served_namespace, cause) (bide_tasks{cause=~"pull-throttled|registry-down"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods in {{ $labels.served_namespace }} wait on {{ $labels.cause }}.
          description: They fail when pull_grace runs out, by default after 30 minutes.

      - alert: BideQueueIsLong
        expr: max by (served_namespace) (bide_queue_length) > 100
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Over 100 pods wait for quota in {{ $labels.served_namespace }}.
          description: "`bide why` names the quota."
