"""From stored windows to findings. The method is in docs/detection.md.

`readiness` says when a window may be judged. `signals` turns windows into statistics, and `noise`
scores a recent rise in each; `evidence` holds both. `suspects` weighs those scores by feature, `episodes`
finds where a change began and ended, `faults` makes one finding per fault, and `wording` says what it
costs. `level_shifts` does as much for a plain metric.
"""
