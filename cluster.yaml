# Ray's cluster launcher on AWS: a CPU head that serves MLflow, and spot GPU workers that scale from zero.
# A search or study makes it grow only if you say how far, as with scale.parallel=6.
# Change the four values marked CHANGE. docs/cluster.md lists what to create first, and the port forwards.
cluster_name: fbcc
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2  # CHANGE: the region of your bucket and database.
  cache_stopped_nodes: false
  # No security group is named, so the launcher makes its own: SSH from anywhere, all else within the group only.

auth:
  ssh_user: ubuntu

docker:
  container_name: fbcc
  head_image: rayproject/ray:2.61.0-py311-cpu
  worker_image: rayproject/ray:2.61.0-py311-cu130
  run_options:
    - --ulimit nofile=65536:65536
    - --env FBCC_WORKSPACE=s3://my-bucket/fbcc  # CHANGE: your bucket.
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env MLFLOW_DISABLE_TELEMETRY=true

head_node_type: head

available_node_types:
  head:
    resources: {CPU: 0}  # Keeps training off the machine that runs the jobs and MLflow.
    node_config:
      InstanceType: m6i.2xlarge
      <<: &machine
        ImageId: ami-00000000000000000  # CHANGE: Ubuntu with Docker, a driver for CUDA 13 and the NVIDIA Container Toolkit.
        IamInstanceProfile: {Name: fbcc-node}  # CHANGE: the profile that you made for the nodes.
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3}
  one_gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      <<: *machine
  four_gpus:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6.12xlarge
      InstanceMarketOptions: {MarketType: spot}
      <<: *machine

# Dependencies only. fbcc itself arrives with each job's working directory.
# A folder, because a change to a single mounted file may not reach the container.
file_mounts:
  ~/deploy: ./deploy

initialization_commands: []

setup_commands:
  - pip install --requirement ~/deploy/constraints.txt 'ray[data,default,train,tune]'

head_setup_commands:
  - pip install 'psycopg[binary]>=3.2,<4'  # What SQLAlchemy 2.1 takes postgresql:// to mean.

worker_setup_commands: []

head_start_ray_commands:
  # The database's URI holds a password, so it comes from Parameter Store and not from this file.
  # flock keeps a second `ray up` from starting a second server.
  - >-
    export MLFLOW_BACKEND_STORE_URI=$(python -c "import boto3, os, yaml;
    region = yaml.safe_load(open(os.path.expanduser('~/ray_bootstrap_config.yaml')))['provider']['region'];
    print(boto3.client('ssm', region).get_parameter(Name='/fbcc/mlflow-database', WithDecryption=True)['Parameter']['Value'])");
    test -n "$MLFLOW_BACKEND_STORE_URI" &&
    (MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid flock --nonblock ~/mlflow.lock
    mlflow server --host 0.0.0.0 --port 5000 --artifacts-destination $FBCC_WORKSPACE/artifacts >>~/mlflow.log 2>&1 &)
  # It takes a while to make its tables. If it never answers, `ray up` fails and shows why.
  - >-
    for try in $(seq 90); do
    python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:5000/health', timeout=5)" 2>/dev/null && break;
    sleep 2; done;
    test $try -lt 90 || { tail -n 30 ~/mlflow.log; false; }
  - ray stop
  # Jobs inherit this address. It is an IP address because MLflow refuses host names that it was not told about.
  - >-
    ulimit -n 65536; MLFLOW_TRACKING_URI=http://$(hostname -I | cut -d' ' -f1):5000
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
