"""This machine: files, processes, the sandbox and snapshots.

Start with `workspace`, the folders that the agent works in, and `places`, which are finback's own.

- Files: `files` and `text` read and write, `search` and `grep` find, `replace` edits a `document`,
  and `syntax` checks the result with `grammars`. `git` asks about a repository, and `gitfiles`
  reads one without git.
- Commands: `shell` runs a line as one of its `jobs`, in a `process` inside the `sandbox`.
  `dialects` and `shell_state` carry state to the next line; `output` and `excerpt` shape the text.
  `programs` finds ours, and `git_hooks` keeps the project's from the user's credentials.
- Undo: `snapshots`.
- Working in a copy: `copies`, `patches`, `leaks` and `leases`.
"""
