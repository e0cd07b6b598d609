# Each weight at a quarter and at four times the paper's 1.
base: digits
metrics: [global/acc, known/acc, known/forgetting]
variants:
  fbcc: {}
  contrastive=0.25: {method.weights.contrastive: 0.25}
  contrastive=4: {method.weights.contrastive: 4}
  distillation=0.25: {method.weights.distillation: 0.25}
  distillation=4: {method.weights.distillation: 4}
  clustering=0.25: {method.weights.clustering: 0.25}
  clustering=4: {method.weights.clustering: 4}
  entropy=0.25: {method.weights.entropy: 0.25}
  entropy=4: {method.weights.entropy: 4}
  student_features=0.25: {method.weights.student_features: 0.25}
  student_features=4: {method.weights.student_features: 4}
  student_contrastive=0.25: {method.weights.student_contrastive: 0.25}
  student_contrastive=4: {method.weights.student_contrastive: 4}
