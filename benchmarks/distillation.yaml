# Does distillation keep a teacher from forgetting? Only the heads can show it: they read the teacher as it is now.
base: digits
method.assignment: heads
scoring.spectral: false
seeds: 16
metrics: [known/acc, known/forgetting]
variants:
  none: {method.weights.distillation: 0}
  paper: {method.distillation_form: paper}
  authors: {method.distillation_form: authors}
