# For Ray's cluster launcher: an on-demand head, and up to eight spot GPUs that start when a job asks for them.
# Set the image, the region and the instance profile, which needs the bucket (and, on the head, EC2).
# Give the GPU nodes an ImageId whose NVIDIA driver is 580 or later: Ray's default one is too old for CUDA 13.
#   ray get-auth-token --generate >/dev/null
#   ray up cluster/aws-spot.yaml
#   ray exec cluster/aws-spot.yaml 'ray job submit -- python /opt/narm/launch/train.py s3://shop/logs
#       --out s3://shop/run --workers 1:8 --set train.device=cuda'
cluster_name: narm
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # a spot instance cannot be stopped

auth:
  ssh_user: ubuntu

docker:
  image: narm-dist:0.2.0
  container_name: narm
  run_options: [--ulimit nofile=65536:65536, --user root] # the launcher's own commands need root, or sudo
  worker_run_options: [--env NVIDIA_VISIBLE_DEVICES=all] # or the container sees no GPU

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token # every node needs the cluster's token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: &profile {Name: narm}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6e.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

# The image has everything; Ray's defaults would install another Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
