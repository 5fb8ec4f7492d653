# A cluster for the Dask Kubernetes operator, with mutual TLS.
#
# It needs the operator, and an image named dqr that has this project installed. Then:
#
#   openssl req -x509 -newkey rsa:4096 -nodes -subj /CN=dqr -keyout tls.key -out tls.crt
#   kubectl create secret tls dqr-tls --cert=tls.crt --key=tls.key
#   kubectl apply -f cluster_configs/kubernetes.yaml
#
# Connect, after `kubectl port-forward service/dqr-scheduler 8786`:
#
#   keys = Security(tls_ca_file="tls.crt", tls_client_cert="tls.crt", tls_client_key="tls.key")
#   client = Client("tls://127.0.0.1:8786", security=keys)
#
# For GPUs, install a cuda extra in the image, start the workers with [dask, cuda, worker], and
# add  nvidia.com/gpu: "1"  to their limits.

apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dqr
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: dqr
          command: [dask, scheduler]
          args:
            - --protocol=tls
            - --dashboard-address=127.0.0.1:8787
            - --tls-ca-file=/tls/tls.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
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
  worker:
    replicas: 8
    spec:
      containers:
        - name: worker
          image: dqr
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
