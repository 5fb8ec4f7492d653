# A cluster for the Dask Kubernetes operator, with mutual TLS.
#
# It needs the operator, and the Dockerfile's image where the nodes can pull it. If you push that
# to a registry, put its full name in both `image` lines. Then:
#
#   openssl req -x509 -newkey rsa:4096 -nodes -days 3650 -subj /CN=dqr -keyout tls.key -out tls.crt
#   kubectl create secret tls dqr-tls --cert=tls.crt --key=tls.key
#   kubectl apply -f cluster_configs/kubernetes.yaml
#
# Connect, after `kubectl port-forward service/dqr-scheduler 8786`:
#
#   keys = Security(tls_ca_file="tls.crt", tls_client_cert="tls.crt", tls_client_key="tls.key")
#   client = Client("tls://127.0.0.1:8786", security=keys)
#
# For GPUs, use the image dqr:gpu, start the workers with [dask, cuda, worker], and add
#  nvidia.com/gpu: "1"  to their limits.
#
# The operator calls the http-dashboard port before it scales down. That port has no login, so it
# serves only /health, and the operator then stops the newest workers. For a DaskAutoscaler, add
# "distributed.http.scheduler.api" to the routes, and a NetworkPolicy that admits only the operator.

apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dqr
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: dqr:cpu
          command: [dask, scheduler]
          args:
            - --protocol=tls
            - --no-dashboard
            - --dashboard-address=:8787
            - --tls-ca-file=/tls/tls.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          env:
            - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: '["distributed.http.health"]'}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: dqr-tls}}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: dqr
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 8
    spec:
      containers:
        - name: worker
          image: dqr:cpu
          command: [dask, worker]
          args:
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=1
            - --memory-limit=4GiB
            - --protocol=tls
            - --dashboard-address=127.0.0.1:0
            - --tls-ca-file=/tls/tls.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          env:
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://dqr-scheduler:8786"}
          resources:
            limits: {cpu: "1", memory: 4Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: dqr-tls}}
