"""Divergence between the engines of one aircraft, from their published assessments.

`tracker` stores the assessments and replays an aircraft when they change. `flights` pairs them,
`level_filter` detects a step, `isolation` finds its engine and cause among the `hypotheses`, and
`aircraft` raises the alerts. In the daemon, `publisher` reconciles the results with what was
published before.
"""
