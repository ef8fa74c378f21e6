"""The disk cache: what it serves, what it refuses, and what it keeps."""

import hashlib
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import run_python, same, values

import fuseops
from fuseops import scalar
from fuseops.codegen import disk, llvm

posix = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")

SESSION = """
import sys, numpy as np, fuseops
from fuseops.codegen import llvm
translate, translated = llvm.translate, []
llvm.translate = lambda *args: translated.append(args) or translate(*args)
x = np.linspace(0, 1, 360_000).reshape(600, 600)
assert np.allclose(fuseops.fuse(lambda x: np.sin(x.T) + x[:, ::-1], strict=True)(x), np.sin(x.T) + x[:, ::-1])
assert np.allclose(fuseops.grad(lambda x: fuseops.nn.logsumexp(x, axis=0).sum())(x).sum(0), 1)
assert not {"numba", "fuseops.cuda.emit"} & sys.modules.keys()
print(*fuseops.cache_info()[:2], len(translated))
"""


@pytest.fixture
def folder(own_cache):
    return own_cache


def session(**env):
    """The kernels that a new process compiles and loads, and the functions of any kind that it compiles."""
    return tuple(map(int, run_python(SESSION, os.environ | env).split()))


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def use_op(lower=lambda x: x * 3, numpy=lambda x: x * 3):
    """Run a new op, which no table in memory knows. Gives the kernels that it compiled and loaded."""
    op, x, before = scalar.ScalarOp("mine", numpy, lower), values(50), fuseops.cache_info()
    same(fuseops.fuse(lambda x: op(x), strict=True)(x), numpy(x))
    after = fuseops.cache_info()
    return after.compiled - before.compiled, after.loaded - before.loaded


@pytest.fixture
def entry(folder):
    """The file of `use_op`'s kernel."""
    use_op()
    fuseops.clear_cache()
    assert use_op() == (1, 0)
    (path,) = entries(folder)
    return path


def test_a_warm_start_compiles_nothing_at_all(folder):
    kernels, loaded, functions = session(PYTHONHASHSEED="1")
    assert loaded == 0 and functions > kernels + 1 > 1  # the runtime, and movers
    assert session(PYTHONHASHSEED="2") == (0, kernels, 0)


def test_the_runtime_is_emitted_again_only_if_its_source_or_a_threshold_has_changed(folder, tmp_path):
    shutil.copytree(Path(fuseops.__file__).parent, tmp_path / "fuseops")
    code = f"""
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        from fuseops.cpu.runtime import launcher, threads
        from fuseops.cpu.schedule import tuning
        serve, threads.serve = threads.serve, lambda *args: print("emitted") or serve(*args)
        %s
        launcher.runtime()
    """
    emits = lambda change="": "emitted" in run_python(code % change)
    assert [emits(), emits(), emits("tuning.SPINS += 1")] == [True, False, True]
    assert emits("print('#', file=open(threads.__file__, 'a'), flush=True)")  # which must leave no entry
    assert emits()


@pytest.mark.parametrize("change", ["os.environ['NUMBA_CPU_NAME'] = 'generic'", "llvmlite.__version__ += '+1'"])
def test_another_processor_or_compiler_is_a_miss(change):
    code = "import os, llvmlite; {}; from fuseops.codegen import llvm; print(llvm.fingerprint('').hex())"
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CPU")}
    assert run_python(code.format(change), env) != run_python(code.format("pass"), env)


def test_an_op_that_changes_gets_a_new_kernel(folder):
    factor = [5.0]
    scaled = lambda x: x * factor[0]
    assert use_op(scaled, scaled) == (1, 0)
    assert use_op(scaled, scaled) == (0, 1)
    factor[0] = np.nextafter(5.0, 6.0).item()
    assert use_op(scaled, scaled) == (1, 0)


def test_processes_that_race_leave_one_whole_entry_each(folder):
    racers = [subprocess.Popen([sys.executable, "-c", SESSION], stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [racer.wait(120) for racer in racers] == [0] * 3
    assert all(disk.read(bytes.fromhex(path.stem)) for path in entries(folder))
    assert session()[2] == 0


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "one bit": lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    "appended to": lambda data: data + b"\0",
    "zeroed": lambda data: bytes(len(data)),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_a_miss_and_is_mended(entry, damage):
    entry.write_bytes(damage(entry.read_bytes()))
    assert [use_op(), use_op()] == [(1, 0), (0, 1)]


def test_another_kernels_entry_is_a_miss(folder, entry):
    use_op(lambda x: x + 3, lambda x: x + 3)
    (other,) = set(entries(folder)) - {entry}
    other.replace(entry)
    assert use_op() == (1, 0)


@posix
def test_entries_are_private(folder, entry):
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry.parent, entry)] == [0o700, 0o700, 0o600]


@posix
def test_an_entry_that_someone_else_could_have_written_is_a_miss(entry, monkeypatch):
    entry.chmod(0o660)
    assert [use_op(), use_op()] == [(1, 0), (0, 1)]
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert use_op() == (1, 0)


def test_an_unusable_folder_is_a_miss(folder):
    folder.write_text("a file")
    assert [use_op(), use_op()] == [(1, 0), (1, 0)]
    fuseops.clear_cache()
    assert folder.read_text() == "a file"


def test_a_user_with_no_home_has_no_cache(monkeypatch):
    def homeless():
        raise RuntimeError("could not determine the home directory")

    monkeypatch.setattr(disk, "folder", homeless)
    fuseops.clear_cache()
    assert use_op() == (1, 0)


def test_a_read_only_cache_still_serves(entry, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    for name in ("utime", "open", "mkdir"):  # modes would not stop the superuser
        monkeypatch.setattr(os, name, refuse)
    assert [use_op(), use_op(lambda x: x - 3, lambda x: x - 3)] == [(0, 1), (1, 0)]


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setattr(disk, "LIMIT_BYTES", disk.SHARDS * 3500)
    keys = [hashlib.sha256(bytes([n, m])).digest() for n in range(4) for m in range(256)]
    for key in keys:
        disk.write(key, bytes(1000))
    assert disk.LIMIT_BYTES / 2 < sum(path.stat().st_size for path in entries(folder)) <= disk.LIMIT_BYTES

    disk.clear()
    used, idle, *rest = (bytes([0, n]) for n in range(4))
    for age, key in enumerate((used, idle, rest[0])):
        disk.write(key, bytes(1000))
        os.utime(next(folder.rglob(f"{key.hex()}.*")), (age, age))
    disk.read(used)
    disk.write(rest[1], bytes(1000))
    assert [bool(disk.read(key)) for key in (used, idle, *rest)] == [True, False, True, True]


def test_clearing_deletes_only_entries(folder, entry):
    others = [entry.parent / "notes.txt", folder / "notes.txt"]
    for path in others:
        path.touch()
    fuseops.clear_cache()
    assert entries(folder) == others


def test_the_default_folder_is_the_platforms(monkeypatch):
    platformdirs = pytest.importorskip("platformdirs")
    monkeypatch.delenv("FUSEOPS_CACHE_DIR")
    assert disk.folder().is_relative_to(platformdirs.user_cache_path()) and "fuseops" in disk.folder().parts


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("FUSEOPS_CACHE_DIR", "~/kernels")
    disk.write(b"key", b"code")
    assert [path.parents[1] for path in entries(tmp_path)] == [tmp_path / "home" / "kernels"]


@posix
@pytest.mark.parametrize("use", [lambda: disk.read(b"key"), lambda: disk.write(b"key", b"code"), disk.clear])
def test_a_time_limit_is_no_miss(monkeypatch, use):
    """TimeoutError is an OSError."""

    def expire(number, frame):
        raise TimeoutError

    monkeypatch.setattr(disk, "folder", lambda: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, expire)
    try:
        with pytest.raises(TimeoutError):
            use()
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_an_interrupted_compile_leaves_no_entry(folder, entry, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(llvm, "translate", interrupt)
        use_op(lambda x: x / 3, lambda x: x / 3)
    assert entries(folder) == [entry] and use_op(lambda x: x / 3, lambda x: x / 3) == (1, 0)


@pytest.mark.usefixtures("own_cache")
def test_kernels_that_nothing_uses_are_unloaded():
    run_python("""
        import gc, numpy as np, fuseops
        from llvmlite.binding.orcjit import ResourceTracker
        from fuseops.codegen import jit
        from fuseops.cpu.schedule import jobs
        jobs.compile_nest = jit.once(jobs.compile_nest.__wrapped__, limit=2)
        x, kept = np.ones(9), fuseops.fuse(lambda x: x * x, strict=True)
        kept(x)
        for op in (np.add, np.subtract, np.divide, np.maximum, np.minimum, np.copysign):
            assert (fuseops.fuse(lambda x: op(x, x), strict=True)(x) == op(x, x)).all()
        fuseops.clear_cache()
        gc.collect()
        assert sum(type(thing) is ResourceTracker for thing in gc.get_objects()) == 1 + 1 + 2  # runtime, kept, recent
        assert (kept(x + 2) == 9).all()
    """)
