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


def write_jobs(steps: Sequence[Tiling], tables: Tables, scale: int, exposed: frozenset[int]) -> list[Job]:
    """`exposed` has the slots of the caller's arrays."""
    jobs = []
    for chain in _chains(steps):
        job = _write_chain(chain, tables, scale) if len(chain) > 1 else write_job(chain[0], tables, scale)
        jobs.append(job._replace(is_atomic=any(a.slot in exposed for step in chain for a in step.kernel.stores)))
    return jobs


def _chains(steps: Sequence[Tiling]) -> list[list[Tiling]]:
    """In a chain, all the accesses to a slot that is stored into are the same, so tiles depend on no other tile."""
    chains: list[list[Tiling]] = []
    seen: dict[int, set[Access]] = defaultdict(set)
    stored: set[int] = set()

    def admit(step: Tiling) -> bool:
        stored.update(access.slot for access in step.kernel.stores)
        for access in step.accesses:
            seen[access.slot].add(access)
        return _is_flat(step) and all(len(seen[a.slot]) == 1 for a in step.accesses if a.slot in stored)

    is_open = False
    for step in steps:
        if not (is_open and step.shape == chains[-1][0].shape and admit(step)):
            chains.append([])
            seen.clear()
            stored.clear()
            is_open = admit(step)
        chains[-1].append(step)
    return chains


def _is_flat(step: Tiling) -> bool:
    return len(step.kernel.shape) == 1 and not step.kernel.inner and not step.staged


def _write_chain(chain: list[Tiling], tables: Tables, scale: int) -> Job:
    columns = whole_vectors(tuning.CHAIN_BYTES // max(step.swept_bytes for step in chain))
    links = [write_job(step.sized(1, columns), tables, scale) for step in chain]
    job = links[0]._replace(
        links=tables.records(links),
        link_count=len(links),
        most_operands=max(link.operand_count for link in links),
        picoseconds=sum(link.picoseconds for link in links),
    )
    return paced(job, columns * sum(step.element_ps for step in chain))
