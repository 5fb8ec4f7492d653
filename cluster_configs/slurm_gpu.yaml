# GPU workers under SLURM, as a Dask configuration file for dask-jobqueue.
#
# It needs dqr's slurm extra.
# Start:  DASK_CONFIG=cluster_configs/slurm_gpu.yaml python my_fit.py
# where my_fit.py begins
#
#   cluster = dask_jobqueue.SLURMCluster(security=True)
#   cluster.scale(jobs=2)
#   client = distributed.Client(cluster)
#
# security=True makes TLS keys for this one cluster. Without it, the cluster refuses to start.

distributed:
  comm:
    require-encryption: true

jobqueue:
  slurm:
    name: dqr-gpu
    queue: null # your GPU partition
    account: null
    interface: null
    walltime: "01:00:00"
    worker-command: dask_cuda.cli
    # dask-cuda starts one worker for each GPU, so these three are all the GPUs of a job.
    cores: 4
    processes: 4
    job-extra-directives: ["--gres=gpu:4"]
    job-cpu: 16
    memory: 256 GiB
    shared-temp-directory: "~" # the keys are written here, and the nodes must see it
    worker-extra-args: ["--dashboard-address", "127.0.0.1:0"]
    scheduler-options:
      dashboard_address: "127.0.0.1:0"
