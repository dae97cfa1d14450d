# Example Prometheus alert rules; see telemetry.md. Fit the thresholds to your traffic.
groups:
  # These need Bus.WatchGroups. Each process that runs it reports every group, so they take the maximum.
  - name: holdfast-groups
    rules:
      - alert: HoldfastDeadLettersGrowing
        expr: |
          max by (messaging_system, messaging_consumer_group_name) (holdfast_group_dead_letters)
            > min by (messaging_system, messaging_consumer_group_name) (min_over_time(holdfast_group_dead_letters[15m]))
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.messaging_consumer_group_name }} has new dead letters, and {{ $value }} in all."

      # RabbitMQ does not tell the age, so there only the next rule fires.
      - alert: HoldfastBacklogOld
        expr: |
          max by (messaging_system, messaging_consumer_group_name) (holdfast_group_oldest_age_seconds) > 900
            unless max by (messaging_system, messaging_consumer_group_name) (holdfast_group_paused) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "An event has waited {{ $value | humanizeDuration }} for group {{ $labels.messaging_consumer_group_name }}."

      - alert: HoldfastBacklogGrowing
        expr: |
          max by (messaging_system, messaging_consumer_group_name) (holdfast_group_backlog) > 1000
            and max by (messaging_system, messaging_consumer_group_name) (deriv(holdfast_group_backlog[15m])) > 0
            unless max by (messaging_system, messaging_consumer_group_name) (holdfast_group_paused) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The backlog of group {{ $labels.messaging_consumer_group_name }} is {{ $value }}, and growing."

      - alert: HoldfastGroupHasNoMembers
        expr: |
          max by (messaging_system, messaging_consumer_group_name) (holdfast_group_members) == 0
            unless max by (messaging_system, messaging_consumer_group_name) (holdfast_group_paused) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Nothing runs group {{ $labels.messaging_consumer_group_name }}. Start it, or delete the group."

      - alert: HoldfastGroupPausedForLong
        expr: max by (messaging_system, messaging_consumer_group_name) (holdfast_group_paused) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.messaging_consumer_group_name }} has been paused for an hour."

      # While either of these two fires, the rules above cannot.
      - alert: HoldfastGroupUnreadable
        expr: min by (messaging_system, messaging_consumer_group_name) (holdfast_group_unreadable) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ with $labels.messaging_consumer_group_name }}Group {{ . }}{{ else }}The list of groups{{ end }} cannot be read. The log says why.'

      - alert: HoldfastGroupMetricsMissing
        expr: absent(holdfast_group_unreadable)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "No process reports the groups."

  - name: holdfast-services
    rules:
      - alert: HoldfastHealthFailing
        expr: holdfast_health{holdfast_state="failing"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.holdfast_service }} refuses or loses new events."

      # A counter begins with its first drop, which increase() does not see. The second half does.
      - alert: HoldfastEventsDropped
        expr: |
          sum by (holdfast_service, holdfast_drop_reason) (
            increase(holdfast_buffer_dropped_total[10m]) > 0
              or (holdfast_buffer_dropped_total unless last_over_time(holdfast_buffer_dropped_total[1h] offset 10m))
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.holdfast_service }} has dropped events: {{ $labels.holdfast_drop_reason }}."

      - alert: HoldfastOutboxParked
        expr: max by (holdfast_service, holdfast_outbox) (holdfast_outbox_events{holdfast_state="parked"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} parked events hold back their keys in outbox {{ $labels.holdfast_outbox }} of {{ $labels.holdfast_service }}."

      - alert: HoldfastOutboxHasNoRelay
        expr: max by (holdfast_service, holdfast_outbox) (holdfast_outbox_relay_missing) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No relay sends outbox {{ $labels.holdfast_outbox }} of {{ $labels.holdfast_service }}."
