"""The shipped cluster configurations, as far as one machine can run them."""

import asyncio
import json
import logging
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.dataframe as dd
import jsonschema
import numpy as np
import psutil
import pytest
import yaml
from dask_jobqueue import SLURMCluster
from distributed import Client, Security

from dqr import QuantileRegression, load

CONFIGS = Path(__file__).parents[1] / "cluster_configs"


def read(name):
    return yaml.safe_load((CONFIGS / name).read_text())


@contextmanager
def started(*command, **options):
    options |= {"stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def python(*arguments):
    return started(sys.executable, *arguments)


def listening_hosts(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    sockets = [socket for member in family for socket in member.net_connections()]
    return {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}


def assert_fits_on_cluster(frame):
    lazy, local = (
        QuantileRegression(0.3137).fit(table, "y")
        for table in (dd.from_pandas(frame, npartitions=4), frame)
    )
    np.testing.assert_allclose(lazy.params_, local.params_, rtol=1e-9)


def test_the_local_cpu_cluster_listens_on_loopback_only(frame):
    with python(CONFIGS / "local_cpu.py", 0) as process:
        with Client(process.stdout.readline().split()[0].decode()):
            assert_fits_on_cluster(frame)
        assert listening_hosts(process) == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("slurm_cpu.yaml", ["distributed.cli.dask_worker", "--nworkers 16", "per-task=16"]),
        ("slurm_gpu.yaml", ["dask_cuda.cli", "#SBATCH --gres=gpu:4", "per-task=16"]),
    ],
)
def test_slurm_scripts(name, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = read(name)
    settings["jobqueue"]["slurm"]["scheduler-options"]["host"] = "127.0.0.1"
    with dask.config.set(dask.config.merge(dask.config.config, settings)):
        with SLURMCluster(security=True) as cluster:
            script = cluster.job_script()
        assert Security().require_encryption
    assert all(text in script for text in [*expected, "--nthreads 1", " tls://127.0.0.1:"])
    assert all(text in script for text in ["--tls-key", "--dashboard-address 127.0.0.1:0"])
    subprocess.run(["bash", "-n"], input=script.encode(), check=True)


def run_slurm_job(frame, tmp_path, memory, srun='while [[ $1 == -* ]]; do shift; done; exec "$@"'):
    """With stand-ins that keep the job's one node on loopback."""
    tools, job = tmp_path / "bin", tmp_path / "job"
    tools.mkdir(), job.mkdir()
    for name, body in {
        "hostname": "echo 127.0.0.1",
        "srun": f'echo "$@"; {srun}',
        "dask": f'exec "{sys.executable}" -m dask "$@"',
        "dqr": f'cat .dqr-*/scheduler.json; exec "{sys.executable}" -m dqr "$@"',
    }.items():
        (tools / name).write_text(f"#!/bin/bash\n{body}\n")
        (tools / name).chmod(0o700)
    frame.to_csv(job / "rows.csv", index=False)
    slurm = {"SLURM_JOB_NUM_NODES": "1", "SLURM_CPUS_PER_TASK": "1", **memory}
    environment = os.environ | slurm | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}

    arguments = ["fit", "rows.csv", "y ~ a + city", "-q", 0.3137, "-o", "model.dqr"]
    with started("bash", CONFIGS / "slurm_job.sh", *arguments, cwd=job, env=environment) as process:
        return process.communicate(timeout=120)[0].decode(), process.returncode, job


@pytest.mark.parametrize(
    ("memory", "limit"), [({"SLURM_MEM_PER_NODE": "2048"}, "1024MiB"), ({}, "auto")]
)
def test_a_failed_srun_ends_the_job(frame, tmp_path, memory, limit):
    printed, status, job = run_slurm_job(frame, tmp_path, memory, srun="exit 1")
    assert f"--memory-limit {limit}" in printed
    assert status == 1
    assert [file.name for file in job.iterdir()] == ["rows.csv"]


def test_the_slurm_batch_script(frame, tmp_path):
    printed, status, job = run_slurm_job(frame, tmp_path, {"SLURM_MEM_PER_CPU": "3000"})
    assert "--memory-limit 1500MiB" in printed
    assert status == 0
    assert '"address": "tls://127.0.0.1:' in printed
    assert sorted(file.name for file in job.iterdir()) == ["model.dqr", "rows.csv"]
    local = QuantileRegression(0.3137, formula="y ~ a + city").fit(frame)
    np.testing.assert_allclose(load(job / "model.dqr").params_, local.params_, rtol=1e-9)


def closed(schema):
    """Kubernetes ignores keys that it does not know, which hides misspellings."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def test_the_kubernetes_manifest_fits_its_schema():
    folder = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"
    path = distribution("dask-kubernetes").locate_file(f"{folder}/daskcluster.yaml")
    definition = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    version, manifest = definition["versions"][0], read("kubernetes.yaml")
    assert manifest["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert manifest["kind"] == definition["names"]["kind"]

    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(manifest["spec"])
    manifest["spec"]["worker"]["spec"]["containers"][0]["resource"] = {}
    assert not validator.is_valid(manifest["spec"])


def test_the_manifest_uses_the_dockerfiles_image():
    dockerfile, spec = (CONFIGS / "Dockerfile").read_text(), read("kubernetes.yaml")["spec"]
    for role in ("scheduler", "worker"):
        assert f"-t {spec[role]['spec']['containers'][0]['image']} " in dockerfile
    project = tomllib.loads((CONFIGS.parent / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"EXTRAS=(\w+)", dockerfile)) <= project["optional-dependencies"].keys()
    copied = [name for line in re.findall("^COPY (.*) ", dockerfile, re.M) for name in line.split()]
    assert set(copied) == {"pyproject.toml", project["readme"], "dqr"}


def assert_the_operator_can_scale_down(http_port, monkeypatch):
    """The operator's own code, with stand-ins for Kubernetes and for the service's address."""
    from dask_kubernetes.operator import networking
    from dask_kubernetes.operator.controller import controller

    ports = read("kubernetes.yaml")["spec"]["scheduler"]["service"]["ports"]
    service = SimpleNamespace(
        metadata=SimpleNamespace(name="dqr-scheduler"),
        spec=SimpleNamespace(ports=[SimpleNamespace(**port) for port in ports]),
    )

    async def address(name, namespace, port_name="tcp-comm", **_):
        if networking._get_port(service, port_name) != 8787:
            raise OSError("The operator has no key for the scheduler's own port.")
        return f"http://127.0.0.1:{http_port}"

    async def deployments(*_, **__):
        for name in "ab":
            yield SimpleNamespace(name=name)

    monkeypatch.setattr(controller, "get_scheduler_address", address)
    monkeypatch.setattr(controller.kr8s.asyncio, "get", deployments)
    retire = controller.retire_workers(1, "dqr-scheduler", "dqr", "default", logging.getLogger())
    assert asyncio.run(retire) == ["b"]
    for page, status in [("health", 200), ("info/main/workers.html", 404), ("status", 404)]:
        with closing(HTTPConnection("127.0.0.1", http_port)) as connection:
            connection.request("GET", f"/{page}")
            assert connection.getresponse().status == status


def test_a_fit_across_processes_with_tls(frame, tmp_path, monkeypatch):
    """With the commands of the Kubernetes manifest, moved to loopback."""
    keys, contact = Security.temporary(), tmp_path / "scheduler.json"
    (tmp_path / "tls.crt").write_text(keys.tls_ca_file)
    (tmp_path / "tls.key").write_text(keys.tls_client_key)

    def start(role, *more):
        (container,) = read("kubernetes.yaml")["spec"][role]["spec"]["containers"]
        arguments = [text.replace("/tls/", f"{tmp_path}/") for text in container["args"]]
        common = ["--host=127.0.0.1", f"--scheduler-file={contact}"]
        settings = {each["name"]: each["value"] for each in container["env"]}
        settings.pop("DASK_SCHEDULER_ADDRESS", None)
        command = [sys.executable, "-m", *container["command"], *arguments, *common, *more]
        return started(*command, env=os.environ | settings)

    with ExitStack() as stack:
        stack.enter_context(start("scheduler", "--port=0", "--dashboard-address=127.0.0.1:0"))
        for name in "ab":
            stack.enter_context(start("worker", f"--name={name}", "--no-nanny"))
        deadline = time.monotonic() + 60
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        address = json.loads(contact.read_text())["address"]
        with Client(address, security=keys) as client:
            client.wait_for_workers(2, timeout=60)
            assert all(worker.startswith("tls://") for worker in client.nthreads())
            assert_fits_on_cluster(frame)
            http_port = client.scheduler_info()["services"]["dashboard"]
        assert_the_operator_can_scale_down(http_port, monkeypatch)
        with pytest.raises(OSError):
            Client(address, security=Security.temporary(), timeout=2)
