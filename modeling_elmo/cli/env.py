"""Print versions, devices and the code that will run on each, for a bug report."""

import argparse

from ..model.errors import InputError
from ..model.options import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--check",
        action="store_true",
        help="compare each fast path with the plain one, and time it",
    )
    add("--device", help="only this PyTorch device (default: the CPU, and the first GPU if any)")
    add(
        "--preset", choices=PRESETS, help="the size to check (default: small, or original on a GPU)"
    )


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
