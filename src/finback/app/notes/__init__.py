"""What the model is told. The system prompt never changes, so all else is appended as notes.

Start with `prompt`, whose first note holds `facts`. `briefing` passes on what `instructions` and
`memory` hold, `recall` searches earlier conversations, and `compaction` restates what a summary
must not lose.
"""
