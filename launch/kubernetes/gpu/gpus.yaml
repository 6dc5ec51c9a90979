apiVersion: batch/v1
kind: Job
metadata:
  name: dminimax
spec:
  template:
    spec:
      containers:
        - name: train
          image: dminimax:cuda
          env:
            - name: PROCS
              value: gpu
          resources:
            limits:
              nvidia.com/gpu: 1
