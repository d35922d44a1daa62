"""The saved state of a long fit: a NumPy archive of plain arrays, replaced whole at each save."""

import os
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.atomic import atomic_write
from pgm.errors import DataError, FormatError, PgmError
from pgm.graph.graph import Graph
from pgm.graph.model import Model

_VERSION = 1
#: Saving takes at most about this share of the time.
_SAVING_SHARE = 0.02

#: By restart: its latest model, and its history.
Progress = Mapping[int, tuple[Model, FloatArray]]


def _off_states(graph: Graph) -> list[int]:
    """The states that the parameters are measured from, or nothing if all are first states."""
    states = [state for factor in graph.factors for state in factor.off_states]
    return states if any(states) else []


class Checkpoint:
    """Reads the file if it exists, and else writes it at once, so that a bad path fails early.

    Attributes:
        seed: That of the fit which made the file.
        progress: What the file held.
        has_fingerprint: Whether the file names its graph and data. The first release's do not.
    """

    def __init__(
        self, path: str | os.PathLike[str], graph: Graph, seed: int, fingerprint: str
    ) -> None:
        self._fingerprint, self.has_fingerprint = fingerprint, False
        self.path, self.seed, self._graph = Path(path).expanduser(), seed, graph
        self.progress: Progress = {}
        self._due = 0.0
        if self.path.exists():
            self._load()
        self._is_ours = not self.progress
        self.save({})

    def _load(self) -> None:
        try:
            with zipfile.ZipFile(self.path), np.load(self.path, allow_pickle=False) as archive:
                arrays = dict(archive)
            version, self.seed = arrays["pgm_em_checkpoint"].tolist()
            if version != _VERSION:
                raise ValueError(f"it has version {version}, and this pgm reads {_VERSION}")
            keys = arrays["keys"].tolist()
            saved = {
                n: (
                    {key: arrays[f"{n}/{at}"] for at, key in enumerate(keys)},
                    arrays[f"{n}/history"],
                )
                for n in arrays["restarts"].tolist()
            }
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise FormatError(
                f"{self.path} is not a checkpoint of pgm.em ({error}). Choose another path, or "
                "delete the file to start afresh."
            ) from None
        self.has_fingerprint = "fingerprint" in arrays
        if keys != list(self._graph.blocks):
            raise self._mismatch()
        if list(arrays.get("off_states", ())) != _off_states(self._graph):
            raise DataError(
                f"The checkpoint {self.path} took other states as on than this graph does. Name "
                "those states with the families' `on=`, or delete the file to start afresh."
            )
        if saved and self.has_fingerprint and str(arrays["fingerprint"]) != self._fingerprint:
            raise self._mismatch()
        try:
            self.progress = {
                n: (Model(self._graph, v), history) for n, (v, history) in saved.items()
            }
        except PgmError:
            raise self._mismatch() from None

    def confirm(self, history: FloatArray, objective: float, kind: str, rows: float) -> None:
        """Refuse to resume a restart whose model no longer has the objective that was saved.

        Until one restart is confirmed, the file may be another fit's, and is not written.
        """
        if len(history):
            slack = 1e-8 + 1e-9 * abs(history[-1])
            if kind != "exact":
                # An approximate objective only has to stand in for a file's missing fingerprint.
                noise = np.ptp(history[len(history) // 2 :]) + 0.1 * max(abs(history[-1]), rows)
                slack = np.inf if self.has_fingerprint else noise + 3 * np.sqrt(rows)
            if not abs(objective - history[-1]) <= slack:
                raise self._mismatch()
            self._is_ours = True

    def _mismatch(self) -> DataError:
        return DataError(
            f"The checkpoint {self.path} is of another graph, or of other data, weights or "
            "lengths. Choose another path, or delete the file to start afresh."
        )

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, progress: Progress) -> None:
        if not self._is_ours:
            return
        began, keys = time.monotonic(), list(self._graph.blocks)
        progress = {**self.progress, **progress}
        arrays: dict[str, Any] = {
            "pgm_em_checkpoint": np.array([_VERSION, self.seed]),
            "fingerprint": np.array(self._fingerprint),
            "keys": np.array(keys, dtype=str),
            "off_states": np.array(_off_states(self._graph), dtype=np.int64),
            "restarts": np.array(list(progress), dtype=np.int64),
        }
        for number, (model, history) in progress.items():
            arrays[f"{number}/history"] = history
            arrays |= {f"{number}/{at}": model.parameters[key] for at, key in enumerate(keys)}
        with atomic_write(self.path) as stream:
            np.savez(stream, **arrays)
        self._due = began + (time.monotonic() - began) / _SAVING_SHARE
