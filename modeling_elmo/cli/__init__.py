"""The `elmo` command, one file a subcommand."""
