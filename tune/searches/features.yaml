# FBCC on a frozen backbone, in minutes on a CPU: fbcc tune features data.path=FOLDER data.tasks=5
base: features
trials: 30
select: {top: 2, seeds: 5, rounds: 3}
space:
  views: {from: views}
  train.epochs: [12, 30]
  method.students: {range: [2, 5]}
  method.student: [tiny, small, medium, low_rank, gated, linear]
  method.weights.distillation: {log: [0.1, 3]}
  method.weights.clustering: {log: [0.3, 3]}
  method.weights.entropy: {log: [0.5, 3]}
  method.instance_temperature: {log: [0.2, 1.5]}
  method.cluster_temperature: {log: [0.3, 2]}
  augment.neighbours: {log: [5, 60]}
  # These two matter where the kinds are of unequal size.
  method.entropy_slack: {log: [1, 4]}
  method.split: [head, features]
