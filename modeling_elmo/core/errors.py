"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Bad input. The message gives the cause and the cure, so commands print nothing else."""
