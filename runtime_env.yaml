# For `ray job submit --runtime-env runtime_env.yaml --working-dir . -- python -m fbcc ...`.
# Your own shell's variables do not reach a job. On a cluster that cluster.yaml did not start, add
# FBCC_WORKSPACE and MLFLOW_TRACKING_URI here, and `pip: constraints.txt` if its image lacks the dependencies.
env_vars:
  PYTHONUNBUFFERED: "1"
  MLFLOW_DISABLE_TELEMETRY: "true"
