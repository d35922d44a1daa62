"""Boltzmann machines."""

from pgm_models.boltzmann_graphs import boltzmann_chain as boltzmann_chain
from pgm_models.boltzmann_graphs import boltzmann_machine as boltzmann_machine
from pgm_models.boltzmann_graphs import ising_grid as ising_grid
from pgm_models.boltzmann_graphs import potts_grid as potts_grid
from pgm_models.boltzmann_graphs import restricted_boltzmann_machine as restricted_boltzmann_machine
