import re


def without_reports(error_output):
    """Leave out what a command says that it has read, so that only problems remain."""
    return re.sub(r"(?m)^Read .*\n(  .*\n)?", "", error_output)
