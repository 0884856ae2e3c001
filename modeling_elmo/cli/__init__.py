"""The `elmo` command, one file a subcommand.

Each file has `add_arguments` and `run`, and a line in `main.COMMANDS`. Help imports all of them, so
whatever needs torch or transformers, which take seconds to import, is imported inside `run`.
"""
