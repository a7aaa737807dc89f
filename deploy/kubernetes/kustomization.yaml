apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [settings.yaml, monitor.yaml, page.yaml]
images:
  - name: stream-monitor
    newName: registry.example.com/stream-monitor # where you pushed the image
    newTag: 0.1.0
