"""A template's own family opens in a process that has not imported it."""

import subprocess
import sys

import numpy as np

import pgm
import pgm_models


def test_a_saved_radial_basis_network_opens_unaided(tmp_path):
    x = np.linspace(0, 1, 40)[:, None]
    network = pgm_models.RBFNetwork(3, random_state=0).fit(x, np.sin(6 * x[:, 0]))
    pgm.write(network.model_, tmp_path / "network.pgm")
    script = "import pgm, sys; print(pgm.read(sys.argv[1]))"
    command = [sys.executable, "-c", script, tmp_path / "network.pgm"]
    assert "RadialBasis" in subprocess.check_output(command, text=True)
