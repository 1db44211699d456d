"""Ways to drive a session. Each consumes the same events.

Read `headless` first: it is the shortest path from flags to a finished turn.

    Shared          flags, start, bill, replay, wording
    One turn        headless, piped, formats
    With a user     terminal/, acp/
    Many tasks      batch/, harbor, lingering
    Small commands  undo, history, doctor, trace/
"""
