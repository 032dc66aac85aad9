# Targets that Allot misses whatever the scenario. Every run shows such a miss as "excused", with its figure and
# this reason, and fails past `at_most`. A scenario's own `targets` come first.
committed_wait:
  at_most: 4ms
  because: these grants are committed before they are sent, which takes two round trips and a sync, 1.2 ms at least
