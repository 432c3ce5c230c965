"""Random sequences of runs, failures, kills, renames and overwrites, which must lose nothing.

    python tests/pipelines/state_machine.py FIRST_SEED COUNT

A kill is real: a forked child ends at some change to the file system, and cleans up nothing.
Capture number k is a flat picture of brightness k, and the two jobs scale it differently. So a
cube's mean says which capture and which job it came from.
"""

import logging
import os
import random
import shutil
import signal
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import dask
import numpy as np
import torch

import snapcube
from snapcube.cubes.io.write import undo_swap
from snapcube.pipelines.execution import batch
from snapcube.pipelines.execution.store import open_groups

RIG = snapcube.load_instrument({"kind": "video", "frames": 2, "mask": {"pattern": "complementary"}})
RECIPE = {
    "stages": [{"solver": "gap", "steps": 1, "sigma": 0.1, "prior": "tv"}],
    "estimate_dark": False,
}
GAINS = (1, 1 / 1024)
KINDS = (".zarr", ".zarr", ".nc", ".npy", ".mat", ".tif", ".hdr")
CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")


def prior(cube, _sigma, gain):
    if cube.shape[-1] == 10 and gain != 1:  # one job fails on captures of one size
        raise ValueError("a typo")
    return cube * gain


class World:
    def __init__(self, seed):
        self.rng, self.log, self.counts = random.Random(seed), [], Counter()
        self.folder, self.count, self.inputs = Path("monday"), 0, {}
        self.kind, self.inside = self.rng.choice(KINDS), self.rng.random() < 0.25
        self.held, self.job = set(), 0
        self.folder.mkdir()
        for _ in range(self.rng.randint(1, 2)):
            self.add()

    @property
    def output(self):
        return (self.folder if self.inside else Path()) / f"out{self.kind}"

    def write(self, name, width=8):
        self.count += 1
        np.save(self.folder / name, np.full((6, width), self.count, "f4"))
        self.inputs[name] = self.count, (self.folder / name).read_bytes()

    def add(self):
        self.write(f"c{self.count}.npy", self.rng.choice([8, 8, 8, 10]))

    def change(self):
        self.write(self.rng.choice(sorted(self.inputs)))

    def corrupt(self):
        name = self.rng.choice([*sorted(self.inputs), f"late{self.count}.npy"])
        if self.rng.random() < 0.5:
            (self.folder / name).write_bytes(b"cut")
        else:
            np.save(self.folder / name, np.full((4, 4), np.nan))
        self.inputs[name] = None, (self.folder / name).read_bytes()

    def drop(self):
        if len(self.inputs) > 1:
            (self.folder / (name := self.rng.choice(sorted(self.inputs)))).unlink()
            del self.inputs[name]

    def rename(self):
        self.folder = self.folder.rename(f"day{len(self.log)}")

    def aim_at_an_input(self):
        name = self.rng.choice(sorted(self.inputs))
        target = self.folder / name
        if self.rng.random() < 0.5:
            (target := Path(f"link{len(self.log)}.npy")).hardlink_to(self.folder / name)
        assert self.call([self.folder], target, 0, True) is None, "an input was replaced"

    def call(self, sources, output, job, overwrite):
        running = snapcube.Running(workers=1, overwrite=overwrite)
        own = partial(prior, gain=GAINS[job])
        try:
            return snapcube.reconstruct_files(
                sources, RIG, output, recipe=RECIPE, prior=own, running=running
            )
        except (snapcube.InputError, snapcube.WorkError) as error:
            self.log.append(f"  {error}")
            return None

    def killed(self, *arguments):
        """Whether the run died. Changes to an output's own place are the likeliest moments."""
        fuse, near = self.rng.randint(1, 260), self.rng.choice([0, 0.05, 0.3])
        if not (child := os.fork()):

            def watch(event, details):
                nonlocal fuse
                if event in CHANGES:
                    fuse -= 1 if not near else 0.2
                    swapping = event == "os.rename" and ".partial" not in str(details[0])
                    if fuse <= 0 or (swapping and self.rng.random() < near):
                        os._exit(9)

            signal.alarm(30)
            sys.addaudithook(watch)
            try:
                self.call(*arguments)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9), "a traceback"
        undo_swap(self.output)  # as any later run to this output does first
        return status == 9

    def run(self):
        overwrite, kill = self.rng.random() < 0.35, self.rng.random() < 0.35
        job = self.job if self.rng.random() < 0.7 else 1 - self.job
        names = sorted(self.inputs)
        names = [self.rng.choice(names)] if self.rng.random() < 0.2 else None
        sources = [self.folder / names[0]] if names else [self.folder]
        self.log.append(f"  {sources} {job=} {overwrite=} {kill=}")
        wanted = {(self.inputs[name][0], job) for name in names or self.inputs}
        arguments = sources, self.output, job, overwrite
        summary = None if kill else self.call(*arguments)
        self.counts["kills"] += kill and self.killed(*arguments)
        found = self.results()
        assert len(found) == len(set(found)), "a capture was doubled"
        assert len({job for _, job in found}) <= 1, "two jobs were mixed"
        if overwrite and not self.held <= set(found):
            readable = {each for each in wanted if each[0]}
            assert found and set(found) <= readable, "replaced by something else"
            numbers = {number for number, _ in self.held} & {number for number, _ in wanted}
            assert numbers <= {number for number, _ in found}, "a result gave way to a failure"
            self.counts["replacements"] += 1
        else:
            assert self.held <= set(found), "a finished result was lost"
        if summary and not summary.failures:
            assert wanted <= set(found), "a result is missing or stale"
            self.counts["successes"] += 1
            self.counts["resumed"] += summary.resumed
        self.held, self.job = set(found), found[0][1] if found else job

    def results(self):
        """Each finished cube of the output, as (capture, job)."""
        cubes = []
        if self.kind != ".zarr":
            files = self.output.parent.glob(f"out*{self.kind}")
            cubes = [snapcube.open_cube(file).values for file in files]
        elif (self.output / "zarr.json").exists():
            cubes = (
                [
                    group["cube"].values[group["done"].values.all(-1)]
                    for group in open_groups(str(self.output)).values()
                    if "done" in group and group["cube"].size and group.sizes.get("capture") != 0
                ]
                if self.is_readable()
                else []
            )
        means = [c.mean() for each in cubes for c in each.reshape(-1, *each.shape[-3:])]
        jobs = [(mean, int(mean < 0.5)) for mean in means if np.isfinite(mean)]
        return [(round(mean / GAINS[job]), job) for mean, job in jobs]

    def is_readable(self):
        """A store may be caught while its first group is being made, when it holds nothing."""
        return bool(self.held) or "instrument_digest" in str(
            [each.read_text() for each in self.output.glob("**/zarr.json")]
        )

    def step(self):
        steps = [self.add, self.change, self.corrupt, self.drop, self.rename, self.aim_at_an_input]
        if self.rng.random() < 0.8:
            action = self.rng.choices(steps, [5, 1, 3, 1, 3, 1])[0]
            self.log.append(action.__name__)
            action()
        self.run()
        for name, (_, content) in self.inputs.items():
            assert (self.folder / name).read_bytes() == content, "an input was changed"


def main(first, count):
    torch.set_num_threads(1)
    logging.disable()
    dask.config.set(scheduler="synchronous")  # a forked child has none of its threads
    batch.FLUSH_SECONDS, totals = 0, Counter()
    snapcube.reconstruct(np.ones((6, 8)), RIG, RECIPE)  # so that no child compiles
    for seed in range(first, first + count):
        os.chdir(scratch := tempfile.mkdtemp())
        world = World(seed)
        try:
            for _ in range(5):
                world.step()
        except BaseException:
            print(f"seed {seed}, {world.output} in {scratch}", *world.log, sep="\n")
            raise
        totals += world.counts
        shutil.rmtree(scratch)
    print(f"{count} sequences lost nothing: {dict(totals)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
