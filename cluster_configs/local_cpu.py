"""Every core of this machine, listening on loopback only.

Start:    python cluster_configs/local_cpu.py
Connect:  Client("tcp://127.0.0.1:8786")
"""

import sys
from threading import Event

from dask.system import CPU_COUNT
from distributed import LocalCluster

if __name__ == "__main__":
    with LocalCluster(
        n_workers=CPU_COUNT,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=int(sys.argv[1]) if sys.argv[1:] else 8786,
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        print(cluster.scheduler_address, cluster.dashboard_link, flush=True)
        Event().wait()
