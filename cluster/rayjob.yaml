# A KubeRay job on one to eight GPUs, which may be spot nodes. Set the image, the paths and the service account.
# It needs KubeRay 1.5.1 or later.
#   kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: narm
spec:
  entrypoint: python /opt/narm/launch/train.py
  runtimeEnvYAML: |
    env_vars:
      NARM_DATA: s3://shop/logs
      NARM_OUT: s3://shop/run
      NARM_WORKERS: "1:8"
      NARM_SET: train.device=cuda metrics.port=9464
  backoffLimit: 2 # if the head is lost, a new cluster resumes the run
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token} # KubeRay makes the token, and gives it to every pod
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the coordinator runs here, so keep it off spot nodes
      template:
        metadata:
          labels: {app: narm-head}
        spec:
          serviceAccountName: narm # needs the bucket, and the rights of Ray's autoscaler
          containers:
            - name: ray-head
              image: narm-dist:0.2.0
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: narm-metrics, containerPort: 9464}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: narm
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: narm-dist:0.2.0
                resources:
                  limits: {cpu: "12", memory: 96Gi, nvidia.com/gpu: "1"}
---
# One address for Prometheus, whichever cluster the job is on.
apiVersion: v1
kind: Service
metadata:
  name: narm-metrics
spec:
  selector: {app: narm-head}
  ports:
    - {name: narm-metrics, port: 9464}
