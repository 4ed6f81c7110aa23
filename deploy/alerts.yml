# Example Prometheus rules. They expect the scrape job to be called "slotwright".
groups:
  - name: slotwright
    rules:
      - alert: SlotwrightDown
        expr: up{job="slotwright"} == 0 or absent(up{job="slotwright"})
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Slotwright does not answer
          description: Its leases run out by themselves, but no room is being made.

      - alert: SlotwrightHalted
        expr: slotwright_halted == 1
        labels: { severity: critical }
        annotations:
          summary: Changes keep failing, so Slotwright has stopped them all
          description: Read the recent decisions on its page, and run `slotwright doctor`.

      - alert: SlotwrightStillPaused
        expr: slotwright_paused == 1
        for: 1d
        labels: { severity: info }
        annotations:
          summary: Slotwright has been paused for a day
          description: It makes no room until `slotwright resume`.

      - alert: SlotwrightChangeFailed
        expr: increase(slotwright_changes_total{outcome="failed"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A node's change failed
          description: The log names the node. See that its startd is running.

      - alert: SlotwrightCannotSeePool
        expr: slotwright_ready == 0 and increase(slotwright_poll_errors_total[15m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Slotwright's polls are failing
          description: /readyz gives the cause.

      # Not ready, though no poll has failed. The limit on a plan's age follows the policy.
      - alert: SlotwrightPlanOld
        expr: slotwright_ready == 0 unless increase(slotwright_poll_errors_total[15m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Slotwright has no recent plan
          description: A poll or the planning is stuck, so no room is being made. See /readyz.

      - alert: SlotwrightScheddUnheard
        expr: slotwright_unheard_schedds > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: A schedd does not answer
          description: No room is made for its jobs, and no node is restored meanwhile.

      - alert: SlotwrightJobsStarved
        expr: slotwright_oldest_blocked_job_seconds > 12 * 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A job has been blocked on {{ $labels.resource }} for over 12 hours
          description: The status page says what holds it back.

      - alert: SlotwrightJobsLackSlotType
        expr: slotwright_idle_jobs{verdict="no_slot_type"} > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: The hardware could run some jobs, but no slot type of the policy can
          description: Add a slot type that holds them.

      # Set the figure to a share of your pool, such as 5% of its cores.
      - alert: SlotwrightHoldsManyCoresIdle
        expr: rate(slotwright_held_idle_core_seconds_total[1h]) > 100
        for: 1h
        labels: { severity: info }
        annotations:
          summary: Making room keeps {{ $value | humanize }} cores idle
          description: Lower `urgency` or `max_changing` in the policy.

      - alert: SlotwrightPolicyRefused
        expr: slotwright_policy_refused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The policy file has a mistake, so the old policy is in force
          description: Slotwright will not start with this file. Mend it, and send SIGHUP.

      - alert: SlotwrightJournalFailing
        expr: slotwright_journal_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Slotwright cannot write its journal
          description: Changes go on, but a restart would forget back-offs. Free some disk.
