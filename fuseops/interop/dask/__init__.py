"""Dask arrays. Each chain of steps on a chunk becomes one fused task."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from fuseops.interop.dask.tasks import Options
from fuseops.proxies import classify, trees
from fuseops.trace.entry import Outcome, Setting, trace_call
from fuseops.trace.tracer import LEFT_TO_DASK, Tracer


def _collections(tree: Any) -> list[Any]:
    return [part for part in trees.walk(tree) if classify.is_chunked(part)]


def apply(options: Options, tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Trace a step on Dask arrays, or give NotImplemented."""
    if not (tracer.holds_dask and tracer.phase.is_restartable):
        return NotImplemented
    from fuseops.interop.dask import chains

    return chains.call(options, tracer, function, args, kwargs)


def fused(result: Any, given: Any, options: Options) -> Any:
    """The result of a call, with fused tasks in place of the steps that the call added to its Dask arrays."""
    if not classify.dask_is_loaded() or not (results := _collections(result)):
        return result
    from fuseops.interop.dask.layers import Layers  # which imports Dask

    rebuilt = Layers(results, _collections(given), options).rebuilt()
    return trees.substitute(result, lambda proxy: proxy, other=lambda leaf: rebuilt.get(id(leaf), leaf))


def explained(outcome: Outcome, given: Any, options: Options, setting: Setting) -> Outcome:
    """The outcome of a call, with the kernels and breaks of its tasks. Each is traced on a stand-in for a chunk."""
    if not (results := _collections(outcome.result)):
        return outcome
    from fuseops.interop.dask.layers import Layers

    samples = Layers(results, _collections(given), options).samples()
    setting = setting._replace(stabilize=False, strict=False, may_be_plain=False)
    with np.errstate(all="ignore"):
        tasks = [trace_call(setting.calling(recipe), chunks, {}) for recipe, chunks in samples]
    breaks = [each for part in (outcome, *tasks) for each in part.breaks if each.reason != LEFT_TO_DASK]
    programs = [program for part in (outcome, *tasks) for program in part.programs]
    return dataclasses.replace(outcome, programs=programs, breaks=breaks)
