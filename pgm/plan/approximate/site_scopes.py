"""Which sites each factor has, and the reverse, as the kernels read them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.kernels.sites import Scopes, SiteNetwork, Tables
from pgm.scopes import bounds


class Members(NamedTuple):
    """Like factors' (factors, entries) sites, which of them to list, and which to link back."""

    sites: IntArray
    strides: IntArray
    listed: BoolArray
    linked: BoolArray


def joined(arrays: Iterable[Array], dtype: type = np.int64) -> Array:
    return np.concatenate([np.empty(0, dtype=dtype), *arrays], dtype=dtype)


def make_scopes(site_count: int, parts: Sequence[Members]) -> Scopes:
    counts = joined(part.listed.sum(axis=1) for part in parts)
    site = joined(part.sites[part.listed] for part in parts)
    stride = joined(np.broadcast_to(p.strides, p.sites.shape)[p.listed] for p in parts)
    linked = joined((part.linked[part.listed] for part in parts), bool)
    return linked_scopes(site_count, counts, site, stride, linked)


def linked_scopes(
    site_count: int, counts: IntArray, site: IntArray, stride: IntArray, linked: BoolArray
) -> Scopes:
    entries = np.flatnonzero(linked)
    link = entries[np.argsort(site[entries], kind="stable")]
    link_start = bounds(np.bincount(site[entries], minlength=site_count))
    owner = np.repeat(np.arange(len(counts)), counts)
    return Scopes(bounds(counts), site, stride, owner, link_start, link)


def plain_scopes(site_count: int, counts: IntArray, site: IntArray) -> Scopes:
    """With every entry linked, and no strides."""
    return linked_scopes(site_count, counts, site, site, np.ones(len(site), dtype=bool))


def joined_scopes(first: Scopes, second: Scopes) -> Scopes:
    site = joined([first.site, second.site])
    linked = np.zeros(len(site), dtype=bool)
    linked[first.link] = linked[len(first.site) + second.link] = True
    counts = joined([np.diff(first.start), np.diff(second.start)])
    stride = joined([first.stride, second.stride])
    return linked_scopes(len(first.link_start) - 1, counts, site, stride, linked)


def with_tables(
    net: SiteNetwork, scopes: Scopes, base: IntArray, case: IntArray, values: FloatArray
) -> SiteNetwork:
    """A network with more tables after its own."""
    own = net.tables
    tables = Tables(
        joined_scopes(own.scopes, scopes),
        joined([own.base, base + len(own.values)]),
        joined([own.case, case]),
        np.concatenate([own.values, values]),
    )
    return net._replace(tables=tables)
