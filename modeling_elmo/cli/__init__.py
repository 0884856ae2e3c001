"""The `elmo` command, with one file per subcommand.

Each file has `add_arguments` and `run`, and an entry in `main.COMMANDS`. `--help` imports them all,
so anything that needs torch or transformers, which take seconds to import, is imported in `run`.
"""
