"""A real dask scheduler with two workers, and an S3 server, all started here on loopback."""

import socket
import subprocess
import sys

import fsspec
import numpy as np
import pytest
import xarray as xr
from distributed import Client

import snapcube
from snapcube.pipelines.execution import locks


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def bucket():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        settings = {
            "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
        }
        for key, value in settings.items():
            patch.setenv(f"AWS_{key}", value)
        fsspec.filesystem("s3").mkdir("station")
        yield "s3://station"
    server.stop()


@pytest.fixture(scope="module")
def cluster(bucket, tmp_path_factory):
    address, folder = f"tcp://127.0.0.1:{free_port()}", tmp_path_factory.mktemp("cluster")
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", *options]
    commands = [["scheduler", "--port", address.rpartition(":")[2], *options], worker, worker]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *c], cwd=folder, stderr=subprocess.DEVNULL)
        for c in commands
    ]
    try:
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def expected(folder):
    snapshots = np.stack([np.load(folder / f"c{n}.npy") for n in range(len([*folder.iterdir()]))])
    return snapcube.reconstruct(snapshots, "cacti", "fast", plane_axis=0, tile=24)["cube"]


def test_a_cluster_reads_and_writes_s3_and_resumes(cluster, bucket, captures, cli):
    folder = captures(2)
    fsspec.filesystem("s3").put(str(folder), "station/in", recursive=True)
    command = (
        "reconstruct",
        f"{bucket}/in",
        "-i",
        "cacti",
        "-r",
        "fast",
        "--tile",
        24,
        "-o",
        f"{bucket}/x.zarr",
        "--scheduler",
        cluster[0],
    )
    assert cli(*command)[0] == 0
    np.testing.assert_array_equal(xr.open_zarr(f"{bucket}/x.zarr")["cube"], expected(folder))
    assert "2 done earlier" in cli(*command)[2]
    assert cli("convert", f"{bucket}/x.zarr", f"{bucket}/x.hdr")[0] == 0
    np.testing.assert_array_equal(snapcube.open_cube(f"{bucket}/x-2.hdr"), expected(folder)[1])


def test_an_active_client_is_used_and_outlives_a_killed_worker(cluster, captures):
    folder, (address, workers) = captures(6), cluster

    def progress(done, _):
        if done == 4:
            workers[0].kill()

    with Client(address) as client:
        summary = snapcube.reconstruct_files(
            [folder],
            "cacti",
            "x.zarr",
            recipe="fast",
            tile=24,
            running=snapcube.Running(progress=progress),
        )
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 10
    assert not summary.failures
    np.testing.assert_array_equal(xr.open_zarr("x.zarr")["cube"], expected(folder))


def test_a_live_lease_turns_a_run_away_and_a_dead_one_lapses(bucket, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.05)
    with (
        locks.locked(f"{bucket}/y.zarr"),
        pytest.raises(snapcube.InputError, match="another run"),
        locks.locked(f"{bucket}/y.zarr"),
    ):
        pass
    monkeypatch.setattr(locks, "LAPSE_SECONDS", 0.3)
    system = fsspec.filesystem("s3")
    system.pipe_file("station/.y.zarr.lock", b"dead")
    with locks.locked(f"{bucket}/y.zarr"):
        pass
    assert not [name for name in system.ls("station", refresh=True) if "lock" in name]
