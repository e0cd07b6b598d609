# Every trial runs the paper's schedule, so this needs GPUs.
base: paper-cifar100
trials: 24
objective: known/acc
space:
  method.students: {range: [2, 10]}
  method.student: [squeezenet1_1, squeezenet1_0, mobilenet_v3_small, shufflenet_v2_x0_5, mobilenet_v2, efficientnet_b0]
  method.weights.distillation: {log: [0.25, 4]}
  method.weights.clustering: {log: [0.25, 4]}
  method.weights.entropy: {log: [0.5, 4]}
  method.weights.student_features: {log: [0.25, 4]}
