"""A plugin for pytest that installs the simulated device. As a script, it is `elmo` there."""

import os
import sys

os.environ["USE_HUB_KERNELS"] = "0"  # transformers would look for kernels for this device

import pytest
from accelerate.state import AcceleratorState

from tests.accelerator.simulation import libraries

libraries.install()


@pytest.fixture(autouse=True)
def _own_accelerator(monkeypatch):
    monkeypatch.delenv("ACCELERATE_USE_CPU", raising=False)
    AcceleratorState._reset_state(True)


if __name__ == "__main__":
    from modeling_elmo.cli.main import main

    sys.exit(main())
