"""One worker for each GPU of this machine, listening on loopback only.

Start:    python cluster_configs/local_gpus.py
Connect:  Client("tcp://127.0.0.1:8786")
"""

from threading import Event

from dask_cuda import LocalCUDACluster

if __name__ == "__main__":
    with LocalCUDACluster(
        protocol="tcp",
        host="127.0.0.1",
        scheduler_port=8786,
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        print(cluster.scheduler_address, cluster.dashboard_link, flush=True)
        Event().wait()
