"""The coding agent: the only layer that wires the others together.

Read these first, in this order:

    session     an agent and its stored conversation: what every front end drives
    coding      the agent: which tools, policy and hooks the loop is given
    parts       its sandbox, undo, permissions and model client, made from the settings
    toolbox     which tools it offers

The rest, by subject:

    Before it starts  setup, settings, keys, permissions
    Around each turn  chores, undo, undo_text, receipt, checks, figures
    What users bring  extensions, sources, servers, tasks/
    What it is told   notes/
    Long work         longwork/
"""
