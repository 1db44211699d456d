"""Deciding what may run: rules, modes and shell analysis.

Start with `coding`, which turns the `findings` of every check into one decision.

- What the user has said: `modes`, `rules`, `rulebook`, `answers` and `trust`.
- Judging a file: `paths`.
- Judging a shell line: `commands` holds it against the rules. `risks`, with `git_risks`,
  `pushes` and `deleting`, finds what asks. `stages` cuts a line apart.
- Reading a line: `shell` has `bash` or `pwsh` turn it into the steps of `syntax`, with `words`
  and `heredocs`. `targets` finds the paths that they mean, and `spellings` what a rule may match.
- What known programs do: `readonly`, `changes`, `reach`, `git` and `wrappers`.
- Secrets to mask: `dotenvs`.
"""
