"""Where there is no GPU, its tests run on a stand-in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="This torch cannot define a device in Python.",
)
def test_the_gpus_tests_pass():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--tb=short",
        Path(__file__).with_name("test_gpu.py"),
    ]
    environment = os.environ | {"SIMULATE_DEVICE": "1"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0 and " passed" in run.stdout, run.stdout + run.stderr
