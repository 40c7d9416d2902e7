"""From windows to faults. The method is in docs/detection.md.

`detector` follows each fault through its life, in a `state`, and `wording` makes an incident of it. It asks
three questions. Is an input broken: `screening` has a suspicion, and `examination` reads the rows, through
`investigation`, `channels`, `pricing` and `where`. Is the `served_loss` worse? Is one of the `versions`?
All share the `noise` model and `episodes`. `readiness` says when a window may be judged, and `triage` keeps
other checks from repeating a fault.
"""
