# Frozen students help twice: the teacher is distilled from them, and they anchor the carried Gaussians.
# At a weight too small to move the teacher, they only anchor.
base: digits
method: {assignment: carried, students: 5}
metrics: [global/acc]
variants:
  fbcc: {}
  anchors-only: {method.weights.distillation: 1e-9}
  no-distillation: {method.weights.distillation: 0}
