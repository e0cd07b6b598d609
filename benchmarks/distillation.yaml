# Does distillation keep a teacher from forgetting? The heads show it best: they read the teacher as it is now.
base: digits
scoring.spectral: false
seeds: 12
metrics: [heads/known/acc, heads/known/forgetting, heads/global/acc, global/acc, experts/global/acc]
reference: none
variants:
  none: {method.weights.distillation: 0}
  paper: {method.distillation_form: paper}
  authors: {method.distillation_form: authors}
