"""Print versions, devices and the code that will run on each, for a bug report."""

import argparse

from ..flags import Parser
from ..model.errors import InputError
from ..model.options import PRESETS


def add_arguments(parser: Parser) -> None:
    flag = parser.flag
    flag("check", "Compare each fast path with the plain one, and time it.", action="store_true")
    flag("device", "Look only at this PyTorch device, and not at the CPU and the first GPU.")
    flag("preset", "Check this size. The default is small, or original on a GPU.", choices=PRESETS)


def run(arguments: argparse.Namespace) -> None:
    from ..diagnostics import checks, report

    devices = report.devices_to_describe(arguments.device)
    print("\n".join(report.describe(devices)), flush=True)
    if not arguments.check:
        return
    failed = []
    for device in devices:
        preset = arguments.preset or ("small" if device.type == "cpu" else "original")
        print(f"\n{device}, with random weights of the {preset} size:\n{checks.HEADER}")
        for result in checks.check_device(device, preset):
            print(result, flush=True)
            failed += [] if result.passed else [f"{result.name} on {device}"]
    if failed:
        raise InputError(
            f"{failed[0]} disagrees with the plain path. Please report it with this output, and "
            "meanwhile avoid that precision or implementation."
        )
    print("\nEvery fast path agrees with the plain one.")
