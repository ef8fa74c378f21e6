"""Runs a series of flat maps a tile at a time, so that what one stores is still in the cache when the next loads it.

The rounds of a long elementwise loop then read and write memory once in all, though each is a call of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from fuseops.cpu.runtime.records import Tables
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, paced, write_job
from fuseops.cpu.schedule.tiling import Tiling, whole_vectors
from fuseops.fusion.kernel import Access


def write_jobs(tilings: Sequence[Tiling], tables: Tables, scale: int, exposed: frozenset[int]) -> list[Job]:
    """The jobs for consecutive tilings. `exposed` has the slots of the caller's arrays."""
    jobs = []
    for chain in _chains(tilings):
        job = _write_chain(chain, tables, scale) if len(chain) > 1 else write_job(chain[0], tables, scale)
        jobs.append(job._replace(is_atomic=any(a.slot in exposed for tiling in chain for a in tiling.kernel.stores)))
    return jobs


def _chains(tilings: Sequence[Tiling]) -> list[list[Tiling]]:
    """In a chain, all the accesses to a slot that is stored into are the same, so tiles depend on no other tile."""
    chains: list[list[Tiling]] = []
    seen: dict[int, set[Access]] = defaultdict(set)
    stored: set[int] = set()

    def admit(tiling: Tiling) -> bool:
        stored.update(access.slot for access in tiling.kernel.stores)
        for access in tiling.accesses:
            seen[access.slot].add(access)
        return _is_flat(tiling) and all(len(seen[a.slot]) == 1 for a in tiling.accesses if a.slot in stored)

    is_open = False
    for tiling in tilings:
        if not (is_open and tiling.shape == chains[-1][0].shape and admit(tiling)):
            chains.append([])
            seen.clear()
            stored.clear()
            is_open = admit(tiling)
        chains[-1].append(tiling)
    return chains


def _is_flat(tiling: Tiling) -> bool:
    return len(tiling.kernel.shape) == 1 and not tiling.kernel.inner and not tiling.staged


def _write_chain(chain: list[Tiling], tables: Tables, scale: int) -> Job:
    columns = whole_vectors(tuning.CHAIN_BYTES // max(tiling.swept_bytes for tiling in chain))
    links = [write_job(tiling.sized(1, columns), tables, scale) for tiling in chain]
    job = links[0]._replace(
        links=tables.records(links),
        link_count=len(links),
        most_operands=max(link.operand_count for link in links),
        picoseconds=sum(link.picoseconds for link in links),
    )
    return paced(job, columns * sum(tiling.element_ps for tiling in chain))
