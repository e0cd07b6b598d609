base: fashion-mnist
trials: 20
space:
  method.students: {range: [2, 5]}
  method.student: [tiny, small, medium]
  method.weights.distillation: {log: [0.1, 10]}
  method.weights.clustering: {log: [0.1, 3]}
  method.weights.entropy: {log: [0.3, 3]}
  method.weights.student_features: {log: [0.1, 10]}
  augment.crop_area: {range: [0.2, 0.9]}
