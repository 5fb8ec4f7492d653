# CPU workers under SLURM, as a Dask configuration file for dask-jobqueue.
#
# It needs dqr's slurm extra.
# Start:  DASK_CONFIG=cluster_configs/slurm_cpu.yaml python my_fit.py
# where my_fit.py begins
#
#   cluster = dask_jobqueue.SLURMCluster(security=True)
#   cluster.scale(jobs=4)
#   client = distributed.Client(cluster)
#
# security=True makes TLS keys for this one cluster. Without it, the cluster refuses to start.

distributed:
  comm:
    require-encryption: true

jobqueue:
  slurm:
    name: dqr
    queue: null # your partition
    account: null
    interface: null # ib0, say, on InfiniBand
    walltime: "01:00:00"
    cores: 16
    processes: 16 # one thread each, since readers hold the GIL
    memory: 64 GiB
    shared-temp-directory: "~" # the keys are written here, and the nodes must see it
    worker-extra-args: ["--dashboard-address", "127.0.0.1:0"]
    scheduler-options:
      dashboard_address: "127.0.0.1:0"
