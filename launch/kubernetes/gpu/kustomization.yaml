# The same job with a process on each of a pod's GPUs: kubectl apply -k launch/kubernetes/gpu
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cpu
patches:
  - path: gpus.yaml
